import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from stretto.backends.cpu.kernels import instruction_sets

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

# A shell starts background jobs with Ctrl-C ignored, and the servers under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _own_caches(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STRETTO_CACHE", str(tmp_path_factory.mktemp("stretto-cache")))
        patch.setenv("LLAMA_CACHE", str(tmp_path_factory.mktemp("llama-cache")))
        patch.delenv("LLAMA_API_KEY", raising=False)
        yield


@pytest.fixture(params=os.environ.get("STRETTO_ISA", "").split() or instruction_sets())
def isa(request, monkeypatch):
    """Runs a test with each instruction set that this CPU has, or only with STRETTO_ISA."""
    monkeypatch.setenv("STRETTO_ISA", request.param)
    return request.param
