"""The back end for NVIDIA GPUs. docs/gpu.md says how it works, and how far it is verified."""
