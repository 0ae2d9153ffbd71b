"""Our SIMD kernels: the forward pass is recorded once, and each step replays it natively."""
