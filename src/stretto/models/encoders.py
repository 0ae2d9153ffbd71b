"""The encoders in an mmproj file: one for images, one for sound, or both."""

from collections.abc import Callable, Generator
from typing import Protocol

from stretto.backends.ops import Floats, Network, Stage
from stretto.core.media import Tile
from stretto.media.processors import audio_projector
from stretto.models.audio import stacking
from stretto.models.audio.conformer import Conformer
from stretto.models.audio.conformer_block import ConformerSource
from stretto.models.audio.tower import AudioSource
from stretto.models.source import Source
from stretto.models.vision import open_encoder
from stretto.weights.mmproj_keys import has_vision
from stretto.weights.model_file import ModelFile


class Encoder(Protocol):
    file: ModelFile

    def load(self, stage: Callable[[Network], Stage]) -> None:
        """Hands the weights to a back end."""

    def rows(self, tile: Tile) -> int:
        """Raises ValueError for a tile that it cannot read."""

    def encode(self, tile: Tile) -> Generator[None, None, Floats]:
        """It pauses after each stage. Only one tile may be under way at a time."""


_AUDIO_PROJECTORS: dict[str, tuple[type[AudioSource], Callable[[AudioSource], Encoder]]] = {
    "qwen2a": (AudioSource, stacking.Qwen2Audio),
    "voxtral": (AudioSource, stacking.Voxtral),
    "ultravox": (AudioSource, stacking.Ultravox),
    "gemma4a": (ConformerSource, Conformer),
}


class Encoders:
    """Checks the whole file, and that it fits the language model. It reads no large weights."""

    def __init__(self, file: ModelFile, language: Source) -> None:
        self.file = file
        self._vision = open_encoder(file, language) if has_vision(file) else None
        self._audio = _open_audio(file, language)

    def load(self, stage: Callable[[Network], Stage]) -> None:
        for encoder in filter(None, (self._vision, self._audio)):
            encoder.load(stage)

    def rows(self, tile: Tile) -> int:
        return self._encoder_for(tile).rows(tile)

    def encode(self, tile: Tile) -> Generator[None, None, Floats]:
        return self._encoder_for(tile).encode(tile)

    def _encoder_for(self, tile: Tile) -> Encoder:
        if encoder := self._audio if tile.is_sound else self._vision:
            return encoder
        kind = "audio" if tile.is_sound else "images"
        raise ValueError(f"it has {kind}, which the server's projector does not read")


def _open_audio(file: ModelFile, language: Source) -> Encoder | None:
    if not (kind := audio_projector(file)):
        return None
    source_type, build = _AUDIO_PROJECTORS[kind]
    encoder = build(source := source_type(file, language))
    if has_vision(file):  # whose encoder answers for the other tensors
        source.skip(*(name for name in file.tensors if not name.startswith(("a.", "mm.a."))))
    source.check_all_used()
    return encoder
