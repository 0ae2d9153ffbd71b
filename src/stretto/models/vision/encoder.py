"""The way from a tile's pixels to the language model's inputs."""

from collections.abc import Callable, Generator, Mapping, Sequence

import numpy as np

from stretto.backends.ops import Floats, Network, Stage
from stretto.core.batch import Given
from stretto.core.media import Tile
from stretto.models.stages.chain import Chain, Part, chunks
from stretto.models.stages.parts import Normalized
from stretto.models.stages.transformer import Block, whole_sights
from stretto.models.vision.patches import Cut, Grid, PatchEmbedding
from stretto.models.vision.positions import COLUMN, ROW, Table
from stretto.models.vision.source import VisionSource


class ImageEncoder:
    """`merger` turns a token's patches, side by side, into its embedding.

    Each of `taps` does the same for what leaves that block, and gives one more part of the result.
    """

    def __init__(
        self,
        source: VisionSource,
        cut: Cut,
        table: Table | None,
        blocks: Sequence[Block],
        merger: Sequence[Part],
        *,
        taps: Mapping[int, Sequence[Part]] | None = None,
        last_row: Floats | None = None,
        centered: bool = False,
    ) -> None:
        self.file = source.file
        self._width, self._output_width = source.width, source.language.width
        self._cut, self._table, self._blocks, self._last_row = cut, table, blocks, last_row
        self._patches = PatchEmbedding(source, cut, centered=centered)
        self._embedding = Chain(self._patches.width, self._patches)
        norms = [source.norm("v.pre_ln")] if source.holds("v.pre_ln.weight") else []
        self._first_norms = [Chain(source.width, Normalized(norm)) for norm in norms]
        merged = source.width * cut.merge**2
        self._merger = Chain(merged, *merger)
        self._taps = {block: Chain(merged, *parts) for block, parts in (taps or {}).items()}
        if len(self._taps) != (wanted := source.language.amount("n_deepstack_layers")):
            raise source.misfit(f"it has {len(self._taps)} DeepStack layers, not {wanted}")

    def load(self, stage: Callable[[Network], Stage]) -> None:
        """Hands the weights to a back end."""
        if self._table:
            self._table.load()
        inner = [chain for block in self._blocks for chain in block.chains]
        before, after = [self._embedding, *self._first_norms], [*self._taps.values(), self._merger]
        for chain in before + inner + after:
            chain.load(stage)

    def rows(self, tile: Tile) -> int:
        """Raises ValueError for a tile that it cannot read."""
        height, width = self._cut.token_grid(tile)
        return height * width + (self._last_row is not None)

    def encode(self, tile: Tile) -> Generator[None, None, Floats]:
        """Returns the tokens in row-major order. Only one tile may be under way at a time."""
        grid = self._cut.grid(tile)
        x = yield from self._embed(tile, grid)
        for chain in self._first_norms:
            yield from chain.over(x, x)
        patches = slice(len(x) - len(grid.rows), None)
        places, everything = np.zeros((len(x), 3), np.int32), whole_sights(len(x))
        places[patches, ROW], places[patches, COLUMN] = grid.rows, grid.columns
        rows = np.zeros((self.rows(tile), 1 + len(self._taps), self._output_width), np.float32)
        deep_parts = {block: rows[:, part] for part, block in enumerate(self._taps, 1)}
        for index, block in enumerate(self._blocks):
            yield from block.update(x, places, grid.windows if block.is_windowed else everything)
            if index in self._taps:
                yield from self._taps[index].over(x[patches], deep_parts[index], grid.tokens)
        yield from self._merger.over(x[patches], rows[:, 0], grid.tokens)
        if self._last_row is not None:
            rows[-1, 0] = self._last_row
        return rows.reshape(len(rows), -1)

    def _embed(self, tile: Tile, grid: Grid) -> Generator[None, None, Floats]:
        count, class_row = len(grid.rows), self._table.class_row if self._table else None
        x = np.empty((count + (class_row is not None), self._width), np.float32)
        if class_row is not None:
            x[0] = class_row
        for chunk in chunks(count):
            given = Given(self._patches.inputs(tile, grid, chunk))
            rows = self._embedding.compute(given, chunk.start, count)
            x[-count:][chunk] = rows + self._table.of(grid, chunk) if self._table else rows
            yield
        return x
