"""Our SIMD kernels: the forward pass is recorded once, and each step replays it natively."""

from stretto.backends.cpu.backend import CpuBackend, layout_of

__all__ = ["CpuBackend", "layout_of"]
