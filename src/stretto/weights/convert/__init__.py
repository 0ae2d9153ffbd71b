"""Converts safetensors checkpoints and PEFT adapters to GGUF files that llama.cpp runs too."""

from stretto.weights.convert.adapter import convert_adapter
from stretto.weights.convert.mmproj import convert_projector, has_projector
from stretto.weights.convert.model import convert, usual_type

__all__ = ["convert", "convert_adapter", "convert_projector", "has_projector", "usual_type"]
