"""The CUDA back end for tests: on the GPU that `--device` names, or else on the emulator."""

from functools import cache

from stretto.backends.cuda.backend import CudaBackend
from stretto.backends.cuda.finding import open_gpu
from stretto.core.settings import EngineSettings
from stretto.engine.model import open_network
from support.fixtures import converted, scratch
from support.matching import opened


@cache
def real_gpu(name):
    return open_gpu(name, scratch() / "kernels")


class Gpu:
    def __init__(self, device):
        self.device = device

    def __call__(self, network, drafter=None, host=None, **settings):
        return CudaBackend(
            network, EngineSettings(**settings), self.device, drafter=drafter, host=host
        )


def with_all_experts(name, **settings):
    """A fixture that uses them all, since rounding would decide a near tie between two."""
    keys, overrides = opened(name).metadata, []
    for used, total in ("expert_used", "expert"), ("expert_group_used", "expert_group"):
        family = keys["general.architecture"]
        if count := keys.get(f"{family}.{total}_count"):
            overrides.append((f"{family}.{used}_count", count))
    return open_network(converted(name), EngineSettings(overrides=tuple(overrides), **settings))
