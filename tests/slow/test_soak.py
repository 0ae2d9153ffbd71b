"""A short soak. It counts requests and not minutes, so a slow machine checks as much."""

import subprocess
import sys
from pathlib import Path

import pytest

SOAK = Path(__file__).parents[2] / "benchmarks" / "soak.py"

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("fixture", ["smolvlm", "qwen35", "gemma4"])  # plain, hybrid, windowed
def test_mixed_load_loses_nothing_and_changes_no_reply(fixture):
    flags = "--fixture", fixture, "--requests", "500", "--talks", "60", "-t", "1"
    done = subprocess.run([sys.executable, SOAK, *flags], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "differ from the one given alone" in done.stdout
