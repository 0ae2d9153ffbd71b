"""Our SIMD kernels: the forward pass is recorded once, and each step replays it natively."""

from stretto.backends.cpu.backend import CpuBackend

__all__ = ["CpuBackend"]
