"""NumPy in float32, written to be read. It is the oracle for the other back ends."""

from stretto.backends.reference.backend import ReferenceBackend

__all__ = ["ReferenceBackend"]
