"""Converts safetensors checkpoints and PEFT adapters to GGUF files that llama.cpp runs too."""

from stretto.weights.convert.adapter import convert_adapter
from stretto.weights.convert.model import convert, usual_type

__all__ = ["convert", "convert_adapter", "usual_type"]
