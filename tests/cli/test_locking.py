"""`--mlock`, in the real command."""

import ctypes
import re
import resource
import subprocess
import sys
from pathlib import Path

import pytest
from support.models import TINY
from support.server import STRETTO, serving

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux locks lazily")

_PR_CAPBSET_DROP, _CAP_IPC_LOCK = 24, 14


def test_memory_is_locked_and_the_pool_is_not_committed():
    with serving("-m", TINY, "-t", 1, "--load-mode", "mmap+mlock") as server:
        if any("not locked" in line for line in server.log):
            pytest.skip("this user may not lock memory")
        assert server.post("/completion", prompt="plum", n_predict=2, ignore_eos=True)["stop"]
        status = Path(f"/proc/{server.process.pid}/status").read_text()
    sizes = {name: int(size) for name, size in re.findall(r"(\w+):\s+(\d+) kB", status)}
    assert sizes["VmLck"] > 2 * sizes["VmRSS"]


def test_a_limit_that_forbids_it_gets_a_warning():
    def limited():
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (0, 0))
        ctypes.CDLL(None).prctl(_PR_CAPBSET_DROP, _CAP_IPC_LOCK)  # root would ignore the limit

    command = [*STRETTO, "chat", "-m", TINY, "-t", "1", "--mlock"]
    result = subprocess.run(command, input="", capture_output=True, text=True, preexec_fn=limited)
    assert result.returncode == 0
    assert re.search("not locked in memory.* 0 KiB.*ulimit -l unlimited", result.stderr)
