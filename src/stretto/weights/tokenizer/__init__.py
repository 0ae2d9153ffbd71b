"""Text to tokens and back, from a GGUF's vocabulary alone."""

from stretto.weights.tokenizer.matching import any_of
from stretto.weights.tokenizer.tokenizer import Tokenizer

__all__ = ["Tokenizer", "any_of"]
