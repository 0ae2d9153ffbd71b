"""The CUDA back end for tests: on the GPU that `--device` names, or else on the emulator."""

from functools import cache
from pathlib import Path

from stretto.backends.cuda.backend import CudaBackend
from stretto.backends.cuda.finding import open_gpu
from stretto.core.settings import EngineSettings


@cache
def real_gpu(name):
    return open_gpu(name, Path(__file__).parents[2] / "build" / "kernels")


class Gpu:
    def __init__(self, device):
        self.device = device

    def __call__(self, network, drafter=None, host=None, **settings):
        return CudaBackend(
            network, EngineSettings(**settings), self.device, drafter=drafter, host=host
        )
