"""Llama and the models that share its wiring: Mistral, Mixtral, SmolLM2 and Phi-3."""

from stretto.models.blocks.attention import head_size
from stretto.models.blocks.decoder import Decoder, plain_decoder
from stretto.models.blocks.rope import load_rope
from stretto.models.source import Source


def llama(source: Source) -> Decoder:
    return plain_decoder(source, load_rope(source, head_size(source), adjacent=True))


def phi3(source: Source) -> Decoder:
    return plain_decoder(source, load_rope(source, head_size(source), adjacent=False))
