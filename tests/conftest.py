import os
import signal
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from support.emulator import Emulator
from support.gpu import Gpu, real_gpu
from support.models import write_gguf

from stretto.backends.cpu.kernels import instruction_sets
from stretto.weights.model_file import ModelFile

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


def pytest_addoption(parser):
    parser.addoption("--device", help="a GPU, such as CUDA0; by default one is emulated")


@pytest.fixture(scope="session", autouse=True)
def _own_caches(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STRETTO_CACHE", str(tmp_path_factory.mktemp("stretto-cache")))
        patch.setenv("LLAMA_CACHE", str(tmp_path_factory.mktemp("llama-cache")))
        patch.delenv("LLAMA_API_KEY", raising=False)
        yield


def _each_instruction_set():
    best, *others = instruction_sets()
    return [best, *(pytest.param(other, marks=pytest.mark.slow) for other in others)]


@pytest.fixture(params=os.environ.get("STRETTO_ISA", "").split() or _each_instruction_set())
def isa(request, monkeypatch):
    """Runs a test with STRETTO_ISA, or else with each instruction set that this CPU has."""
    monkeypatch.setenv("STRETTO_ISA", request.param)
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture
def tensors(tmp_path):
    """Makes arrays into the tensors of a file."""
    paths = (tmp_path / f"{number}.gguf" for number in count())
    return lambda **given: SimpleNamespace(
        **ModelFile.open(write_gguf(next(paths), {}, given)).tensors
    )


@pytest.fixture
def emulated():
    """Makes CUDA back ends."""
    yield Gpu(device := Emulator())
    device.check_guards()


@pytest.fixture
def gpu(request):
    """Like `emulated`, but on the real GPU if `--device` names one."""
    name = request.config.getoption("--device")
    return Gpu(real_gpu(name)) if name else request.getfixturevalue("emulated")


@pytest.fixture
def processors(request, gpu, monkeypatch):
    """Their number decides how finely work is split."""
    monkeypatch.setattr(gpu.device, "processors", request.param)
