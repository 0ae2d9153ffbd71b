"""Gives running sequences the encodings of their tiles: from memory, or a slice at a time."""

import time
from collections import OrderedDict
from collections.abc import Generator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stretto.backends.ops import Floats
from stretto.core.errors import ModelError
from stretto.core.media import Tile
from stretto.core.settings import EngineSettings
from stretto.engine.chores import slice_deadline
from stretto.engine.media import Media
from stretto.engine.sequence import Fail, Sequence
from stretto.engine.status import Totals

if TYPE_CHECKING:
    from stretto.models.encoders import Encoder

_MOST_MIB = 256


class _Need(NamedTuple):
    owner: str | Media  # a tenant, or a sequence that shares nothing
    tile: Tile

    @property
    def key(self) -> tuple[str | Media, bytes]:
        """For remembering its encoding without keeping the pixels alive."""
        return self.owner, self.tile.digest


class Encodings:
    def __init__(self, encoder: "Encoder", settings: EngineSettings, totals: Totals) -> None:
        self._encoder, self._totals, self._ahead = encoder, totals, settings.batch
        self._room = min(_MOST_MIB, settings.cache_ram) if settings.cache_ram >= 0 else _MOST_MIB
        self._room *= 2**20
        self._kept: OrderedDict[tuple[str | Media, bytes], Floats] = OrderedDict()
        self._under_way: tuple[_Need, Generator[None, None, Floats]] | None = None
        self._latest = 0, 0  # the queue order of the sequence whose tile was begun last

    def advance(self, running: list[Sequence], step_seconds: float, fail: Fail) -> None:
        """Encodes one tile for one slice."""
        needs = {sequence: need for sequence in running if (need := self._supply(sequence))}
        if not needs:
            self._under_way = None
            return
        if not self._under_way or self._under_way[0] not in needs.values():
            # Sequences take turns, so that a video does not hold up another's picture.
            later = [each for each in needs if each.queue_order > self._latest]
            turn = min(later or needs, key=lambda each: each.queue_order)
            self._latest, need = turn.queue_order, needs[turn]
            self._under_way = need, self._encoder.encode(need.tile)
        need, work = self._under_way
        waiting = [sequence for sequence in needs if needs[sequence] == need]
        try:
            rows = _resumed(work, slice_deadline(step_seconds))
        except Exception as error:
            self._under_way = None
            for sequence in waiting:
                fail(sequence, error)
            return
        if rows is not None:
            self._under_way = None
            self._totals.encoded_tiles += 1
            self._keep(need, rows)
            for sequence in waiting:
                assert sequence.media
                sequence.media.encoded[need.tile] = rows

    def _supply(self, sequence: Sequence) -> _Need | None:
        """Gives it the next tiles that are in memory, and returns the first that is not."""
        if not (media := sequence.media) or sequence.transfer:
            return None
        soon = sequence.computed, sequence.computed + self._ahead
        media.keep_only(*soon)
        for _, tile in media.missing(*soon):
            need = _Need(media if media.tenant is None else media.tenant, tile)
            if need.key not in self._kept:
                return need
            self._kept.move_to_end(need.key)
            media.encoded[tile] = self._kept[need.key]
        return None

    def _keep(self, need: _Need, rows: Floats) -> None:
        if isinstance(need.owner, str):
            self._kept[need.key] = rows
            self._room -= rows.nbytes
        while self._room < 0:
            self._room += self._kept.popitem(last=False)[1].nbytes


def _resumed(work: Generator[None, None, Floats], deadline: float) -> Floats | None:
    """The encoding, if it is done by then."""
    try:
        while time.perf_counter() < deadline:
            next(work)
    except StopIteration as end:
        rows: Floats = end.value
        if not np.isfinite(rows).all():
            raise ModelError("the projector's output is not numbers; it may be corrupt") from None
        return rows
    return None
