"""The encoder inside a Whisper model's own file."""

from collections.abc import Callable, Generator

from stretto.backends.ops import Floats, Network, Stage
from stretto.core.media import Tile
from stretto.models.audio.tower import AudioSource, Tower
from stretto.models.source import Source
from stretto.models.stages.chain import Chain
from stretto.models.stages.parts import Normalized


class WhisperEncoder:
    def __init__(self, decoder: Source) -> None:
        self.file, source = decoder.file, AudioSource(decoder.file, decoder)
        if source.width != decoder.width:
            raise self.file.corrupt(f"its encoder is {source.width} wide, not {decoder.width}")
        self._tower = Tower(source)
        self.bands, self.positions = self._tower.bands, self._tower.positions
        self._norm = Chain(source.width, Normalized(source.norm("a.post_ln")))
        own = [name for name in self.file.tensors if name.startswith("a.")]
        source.skip(*self.file.tensors.keys() - own)
        source.check_all_used()
        decoder.skip(*own)

    def load(self, stage: Callable[[Network], Stage]) -> None:
        self._tower.load(stage)
        self._norm.load(stage)

    def rows(self, tile: Tile) -> int:
        return self._tower.rows(tile)

    def encode(self, tile: Tile) -> Generator[None, None, Floats]:
        x = yield from self._tower.encode(tile.values)
        yield from self._norm.over(x, x)
        return x
