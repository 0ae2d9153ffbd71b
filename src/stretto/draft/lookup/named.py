"""The peers' n-gram drafters, as settings of the lookup. Each proposes one chain, or nothing."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from stretto.core.drafting import DEEPEST_DRAFT, LOOKUP_DEFAULTS, Stage
from stretto.draft.drafter import Ask
from stretto.draft.free import FreeDrafter
from stretto.draft.lookup.branching import Lead, fork
from stretto.draft.lookup.library import Library
from stretto.draft.lookup.text import MOST_MATCHES, REACH
from stretto.draft.ngrams.table import Table, continuation
from stretto.draft.tree import Evidence, Tree, chain

_SHARING = ("ngram-mod", "ngram-cache", "suffix")  # the others see only their own request
_SUFFIX_LEAD = 8  # tokens by which a draft of `suffix` may be longer than its match
_TELLING = 3  # `ngram-cache` wants a shorter match to have occurred twice


class _Rules(NamedTuple):
    longest: int
    shortest: int
    share: float
    match: int
    hits: int


@lru_cache(maxsize=64)
def _rules(given: Stage) -> _Rules:
    stage = given.over(LOOKUP_DEFAULTS[given.type])
    longest = min(stage.n_max or 0, stage.size_m or 0, DEEPEST_DRAFT)
    match, hits = min(stage.size_n or 1, REACH), min(stage.min_hits or 1, MOST_MATCHES)
    return _Rules(longest, stage.n_min or 0, stage.p_min or 0.0, match, hits)


class NamedLookup(FreeDrafter):
    def __init__(self, name: str, library: Library, tables: Sequence[Table]) -> None:
        self.name, self._library = name, library
        self._tables = tables if name == "ngram-cache" else ()

    def guess(self, ask: Ask) -> Tree:
        reply, name = ask.reply, self.name
        stages = (stage for stage in reply.options.stages or () if stage.type == name)
        rules = _rules(next(stages, LOOKUP_DEFAULTS[name]))
        depth, search = min(ask.depth, rules.longest), self._library.search(reply)
        if not depth:
            return []
        sources = self._library.sources(reply, only_own=name not in _SHARING)
        leads = search.leads(sources, depth, rules.match)
        is_weak = name == "ngram-cache" and len(leads) == 1 and leads[0].length < _TELLING
        guesses: list[tuple[int, Evidence]] = []
        if len(leads) >= rules.hits and not is_weak:
            most = min(depth, leads[0].length + _SUFFIX_LEAD) if name == "suffix" else depth
            guesses += _by_vote(leads, most, rules.share)
        if self._tables:
            recent = reply.tokens[-4:] + [token for token, _ in guesses]
            more = continuation(self._tables, recent, rules.share, least_count=2)
            guesses += (guess for _, guess in zip(range(depth - len(guesses)), more, strict=False))
        # A draft that is only short of room is not a poor one.
        return chain(guesses) if len(guesses) >= min(rules.shortest, depth) else []


def _by_vote(leads: list[Lead], depth: int, least_share: float) -> Iterator[tuple[int, Evidence]]:
    for at in range(depth):
        if not (branches := fork(leads, at)) or branches[0].share < least_share:
            return
        _, leads, accord = branches[0]
        _, length, scale, run = leads[0]
        yield run[at], scale[accord][length + at]
