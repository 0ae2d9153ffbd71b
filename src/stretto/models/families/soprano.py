"""Soprano's language model. The rest of its file is for `models/vocos`."""

from stretto.models.blocks.decoder import Decoder
from stretto.models.families.qwen import qwen3
from stretto.models.source import Source


def soprano(source: Source) -> Decoder:
    source.skip_under("codec.")
    return qwen3(source)
