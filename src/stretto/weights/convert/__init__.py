"""Converts a safetensors checkpoint to a GGUF file that llama.cpp runs too."""

from stretto.weights.convert.writer import convert

__all__ = ["convert"]
