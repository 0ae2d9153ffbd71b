"""A disk tier and slot files around a bare scheduler. Each `Storage.opened` is a restart."""

import hashlib
import io
from contextlib import contextmanager

from stretto.cache import slot_file
from stretto.cache.disk.tier import DiskTier, Pace
from stretto.cache.disk.writer import Labels
from stretto.cache.pieces import pieces_of


def root_of(scope):
    return hashlib.md5(repr(scope).encode()).digest()


def disk_tier(folder, layout, stores, budget=2**30, token_seconds=1.0):
    labels, pace = Labels("model", repr), Pace(token_seconds)
    return DiskTier(
        folder, budget, root_of=root_of, layout=layout, stores=stores, labels=labels, pace=pace,
        most_behind=0,
    )  # fmt: skip


class Storage:
    def __init__(self, folder):
        self._folder, self._slots = folder, {}

    @contextmanager
    def opened(self, layout, stores):
        self._stores, self._disk = stores, disk_tier(self._folder, layout, stores)
        try:
            yield
        finally:
            self._disk.close()

    def keep(self, sequence, path, name):
        """On disk, and as the slot file of that name."""
        self._disk.keep(sequence.scope, path)
        header = slot_file.Header(list(sequence.tokens), [], sequence.traits, "", "", "")
        self._slots[name] = file = io.BytesIO()
        list(slot_file.write(file, header, self._stores, pieces_of(path)))

    def from_disk(self, sequence):
        return self._disk.find(sequence.tokens, sequence.scope)

    def from_slot(self, sequence, name):
        """Unless it is longer than the sequence, whose pages must hold it."""
        if name not in self._slots:
            return None
        header = slot_file.read_header(file := io.BytesIO(self._slots[name].getvalue()))
        if len(header.tokens) >= len(sequence.tokens):
            return None
        return slot_file.Saved(file, slot_file.check_pieces(file, header), self._stores)


def finish_transfers(scheduler):
    """A piece a step, as slowly as the step loop ever would."""
    for sequence in [each for each in scheduler.running if each.transfer]:
        if next(sequence.transfer, True):
            sequence.source = None
            scheduler.preempt(sequence)
