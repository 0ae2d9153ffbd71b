"""Context paging: scores the pages of running sequences, and lets go of those that lose."""

from dataclasses import dataclass, field
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from stretto.backends.ops import Floats
from stretto.cache.lease import Lease
from stretto.cache.pool import Pool
from stretto.core.batch import PAGE_TOKENS, Batch, Resident, Span, pages_for
from stretto.engine.chores import Chore, Chores
from stretto.engine.lossy.relevance import Scoring, relevance
from stretto.engine.lossy.scorer import Scorer, on_trial
from stretto.engine.lossy.view import FIRST_PAGES, View
from stretto.engine.model import Model
from stretto.engine.sequence import Fail, Sequence

_ASKING_TOKENS = 32  # of a reply, which the small model takes for its question


@dataclass
class _Memory:
    queries: dict[int, list[Floats]] = field(default_factory=dict)  # by position, for each layer
    # A page keeps its score for the question throughout the reply.
    floor: Floats = field(default_factory=lambda: np.zeros(0, np.float32))


class Pager:
    def __init__(self, model: Model, pool: Pool, chores: Chores, scorer: Scorer | None) -> None:
        self._backend, self._file, self._pool = model.backend, model.page_file, pool
        self._chores = chores
        self._scorer = scorer if model.settings.kvflash_policy == "drafter" else None
        self._memories: WeakKeyDictionary[View, _Memory] = WeakKeyDictionary()
        self._under_way: dict[Lease, Chore] = {}
        self._in_sight: list[tuple[Lease, Resident | None]] = []

    def note(self, view: View, span: Span, first: int, accepted: list[int] | None) -> None:
        """Keeps a watched span's queries, which start at `first`; of a draft, those accepted."""
        kept, layers = self._memory(view).queries, self._backend.queries(first, span.outputs)
        rows = accepted or range(span.outputs)
        for position, row in enumerate(rows, span.start + len(span.tokens) - span.outputs):
            kept[position] = [layer[row] for layer in layers]

    def review(self, running: list[Sequence], fail: Fail) -> None:
        """After each step: starts the scorings that are due, and frees pages that none sees."""
        leased = {each.lease: each for each in running if each.lease}
        for lease in self._under_way.keys() - leased.keys():
            self._chores.drop(self._under_way.pop(lease))
        for lease, sequence in leased.items():
            if sequence.awaits_scoring and lease not in self._under_way:
                self._under_way[lease] = chore = self._choose(sequence, lease)
                self._chores.add(chore, partial(fail, sequence))
        in_sight = [
            (lease, each.view.resident(each.computed) if each.view else None)
            for lease, each in leased.items()
        ]
        if in_sight != self._in_sight:
            self._in_sight = in_sight
            self._let_go()

    def _choose(self, sequence: Sequence, lease: Lease) -> Chore:
        view, position = sequence.view, sequence.computed
        assert view
        memory, scores = self._memory(view), None
        if view.awaits_question and position == view.question.start:
            scores = memory.floor = yield from self._for_question(sequence, lease, view)
        elif self._scorer:
            asking = range(position - _ASKING_TOKENS, position)
            scores = yield from _by_scorer(self._scorer, sequence, view, asking)
        elif positions := sorted(memory.queries):  # unless those tokens came from the cache
            layers = zip(*(memory.queries.pop(at) for at in positions), strict=True)
            scores = yield from self._by_queries([*map(np.stack, layers)], positions, lease, view)
        view.choose(position, None if scores is None else _ranked(scores, memory.floor))
        del self._under_way[lease]

    def _for_question(self, sequence: Sequence, lease: Lease, view: View) -> Scoring:
        """A question that is read without the pages that answer it misleads the reply. So it is
        first read on trial, to find them."""
        question = view.question
        if self._scorer:
            scores = yield from _by_scorer(self._scorer, sequence, view, question)
        else:
            span = on_trial(self._pool, sequence, sequence.tokens[question.start : question.stop])
            self._backend.run(Batch([span._replace(resident=view.paging.resident(question[-1]))]))
            queries = self._backend.queries(0, len(question))
            scores = yield from self._by_queries(queries, question, lease, view)
        scores = _padded(scores, pages_for(question.stop) - FIRST_PAGES)
        scores[question.start // PAGE_TOKENS - FIRST_PAGES :] = np.inf  # the question itself
        return scores

    def _by_queries(
        self, queries: list[Floats], positions: list[int] | range, lease: Lease, view: View
    ) -> Scoring:
        pages, candidates = lease.pages[: pages_for(positions[-1] + 1)], view.paging.candidates
        scoring = relevance(self._backend, queries, positions, pages, candidates(positions[-1]))
        while True:
            try:
                next(scoring)
            except StopIteration as end:
                scores: Floats = end.value
                return scores
            self._let_go()
            yield

    def _let_go(self) -> None:
        if self._file:
            self._file.keep_only(page for each in self._in_sight for page in _pages(*each))

    def _memory(self, view: View) -> _Memory:
        return self._memories.setdefault(view, _Memory())


def _by_scorer(scorer: Scorer, sequence: Sequence, view: View, asking: range) -> Scoring:
    tokens, pages = sequence.tokens, view.paging.candidates(asking[-1])
    text = tokens[pages.start * PAGE_TOKENS : pages.stop * PAGE_TOKENS]
    scores = yield from scorer.scores(text, tokens[asking.start : asking.stop], sequence.tenant)
    best: Floats = scores.reshape(-1, PAGE_TOKENS).max(axis=1)
    return best


def _ranked(scores: Floats, floor: Floats) -> list[int]:
    length = max(len(scores), len(floor))
    scores = np.maximum(_padded(scores, length), _padded(floor, length))
    order = np.argsort(-scores, kind="stable")
    ranking: list[int] = (order[scores[order] > -np.inf] + FIRST_PAGES).tolist()
    return ranking


def _padded(scores: Floats, length: int) -> Floats:
    return np.pad(scores, (0, length - len(scores)), constant_values=-np.inf)


def _pages(lease: Lease, resident: Resident | None) -> list[int]:
    chosen, recent, *_ = resident or Resident((), 0)
    return [lease.pages[index] for index in chosen] + lease.pages[recent:]
