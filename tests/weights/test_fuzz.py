"""Cut files and wild counts, offsets and shapes give clear errors: no crash, hang or hoard."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.fixtures import ENCODERS, TEXT, converted
from support.vision import VISION, language, projector


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")
@pytest.mark.parametrize(
    ("seed", "rounds"), [(0, 20), pytest.param(1, 200, marks=pytest.mark.slow)]
)
def test_a_damaged_file_loads_or_is_refused(seed, rounds):
    files = [converted(name) for name in (*TEXT, *ENCODERS)]
    files += [f"{projector(name)},{language(name)}" for name in VISION]
    result = subprocess.run(
        [sys.executable, "-m", "support.fuzz", str(seed), str(rounds), *files],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "2"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr[-3000:]
    assert "Warning" not in result.stderr
    report = json.loads(result.stdout)
    assert report["refused"] > report["loaded"] > 0
    assert report["peak_bytes"] < 300 * 2**20
    for message in report["messages"]:
        assert "\n" not in message
        assert len(message) < 600
        assert "refused the memory" not in message
