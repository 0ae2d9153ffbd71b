"""Guesses from the static and the dynamic n-gram file, and adds to the dynamic one at the end."""

import logging
from itertools import islice
from pathlib import Path

from stretto.core.drafting import DraftSettings
from stretto.core.folders import local_path
from stretto.draft.drafter import Ask
from stretto.draft.free import FreeDrafter
from stretto.draft.lookup.history import History
from stretto.draft.ngrams.counts import WIDTH, Counts
from stretto.draft.ngrams.file import NgramFileError, read_counts, write_counts
from stretto.draft.ngrams.table import Table, continuation
from stretto.draft.tree import Tree, chain

log = logging.getLogger(__name__)

_LONGEST = 8
_MOST_ROWS = 2**21  # the dynamic file grows no further; that is up to 56 MiB
_KEYLESS = ""  # everyone reads the file, so no text that came with an API key may enter it


class NgramFiles(FreeDrafter):
    name = "ngram-files"

    def __init__(self, settings: DraftSettings, vocabulary: int, history: History) -> None:
        self._vocabulary, self._history = vocabulary, history
        self.tables: list[Table] = []
        self._dynamic = local_path(settings.dynamic_ngrams) if settings.dynamic_ngrams else None
        if self._dynamic and self._dynamic.exists() and not self._load("dynamic", self._dynamic):
            self._dynamic = None  # so that it is not overwritten
        if settings.static_ngrams:
            self._load("static", local_path(settings.static_ngrams))

    def guess(self, ask: Ask) -> Tree:
        guesses, reached = [], 1.0
        for guess in islice(continuation(self.tables, ask.reply.tokens), min(ask.depth, _LONGEST)):
            if (reached := reached * ask.chance(guess[1])) < ask.floor:
                break
            guesses.append(guess)
        return chain(guesses)

    def close(self) -> None:
        path, self._dynamic = self._dynamic, None
        if not path or not (text := self._history.of(_KEYLESS)):
            return
        try:
            # It is read again, since another server may have added to it.
            old = [read_counts(path, self._vocabulary)] if path.exists() else []
            counts = Counts.merged([*old, Counts.of(text.tokens, range(1, WIDTH + 1))])
            most = max([_MOST_ROWS, *(len(each.tokens) for each in old)])
            write_counts(path, counts.commonest(most))
        except NgramFileError as error:
            log.warning("%s; it is left as it is", error)

    def _load(self, name: str, path: Path) -> bool:
        try:
            counts = read_counts(path, self._vocabulary)
        except NgramFileError as error:
            log.warning("%s; it is left as it is, and not used", error)
            return False
        if len(counts.tokens):
            self.tables.append(Table(name, counts))
        return True
