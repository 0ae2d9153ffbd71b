"""Which pages a sequence attends to under context paging, and when they are chosen anew.

All of it depends on positions alone, and not on how steps are cut. So batching and speculation
change no bit.
"""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from stretto.core.batch import NEVER, PAGE_TOKENS, Resident, Span

LONGEST_QUESTION = 128
FIRST_PAGES = 2  # are always seen, as heads park their attention there

_STRESSED_PAGES, _MOST_STRESS = 3, 8
_WATCHED_TOKENS = 8  # before a scoring, whose queries it uses
# Scorings are at least a 45th of the history apart, so they cost a token the same at any length.
_HISTORY_PER_TOKEN = 45


class Paging(NamedTuple):
    tokens: int  # the most that a token attends to; a multiple of 256
    policy: str
    tau: int  # the fewest tokens between two scorings

    @property
    def stride(self) -> int:
        """The recent pages move on by this many tokens at once."""
        return self.tokens // 8

    def recent(self, position: int) -> int:
        """The first of the pages that are seen from there whatever they score."""
        return max(position // self.stride - 2, 0) * self.stride // PAGE_TOKENS

    def candidates(self, position: int) -> range:
        return range(FIRST_PAGES, self.recent(position))

    def resident(self, position: int, ranking: Sequence[int] = ()) -> Resident | None:
        """The latest pages take any room that the ranking leaves."""
        if position < self.tokens:
            return None
        candidates = self.candidates(position)
        room = (self.tokens - 3 * self.stride) // PAGE_TOKENS - FIRST_PAGES
        ranked = [*islice((page for page in ranking if page in candidates), room)]
        chosen = [*dict.fromkeys(chain(ranked, reversed(candidates[-room:])))][:room]
        return Resident((*range(FIRST_PAGES), *sorted(chosen)), candidates.stop)

    def for_question(self, position: int, ranking: Sequence[int], start: int) -> Resident | None:
        """The recent tokens were read without the pages that answer it, and so the model tends to
        overlook those. They count as many times as the history is longer than what is resident."""
        if not (resident := self.resident(position, ranking)):
            return None
        best = (page for page in ranking if page < start // PAGE_TOKENS and page in resident.chosen)
        stress = math.log(min(max(start / self.tokens, 1), _MOST_STRESS))
        return resident._replace(stressed=(*islice(best, _STRESSED_PAGES),), stress=stress)


class View:
    def __init__(self, paging: Paging, prompt_tokens: int, question: int | None = None) -> None:
        """`question` is the position where the question that ends the prompt begins."""
        self.paging, self.question = paging, range(0)
        if question is not None and prompt_tokens > paging.tokens and paging.policy != "lru":
            first = min(max(question, prompt_tokens - LONGEST_QUESTION), prompt_tokens - 1)
            self.question = range(first, prompt_tokens)
        self._scorings = _positions_of_scorings(paging, prompt_tokens, self.question)
        self.due = next(self._scorings)  # no token from here on is computed before a scoring
        # Old rankings stay, for a sequence that is preempted or rewound.
        self._starts: list[int] = [0]
        self._rankings: list[Sequence[int]] = [()]
        self._latest: tuple[tuple[int, int], Resident | None] = (0, 0), None

    @property
    def awaits_question(self) -> bool:
        return bool(self.question) and self.due <= self.question.start

    def resident(self, position: int) -> Resident | None:
        key = position // self.paging.stride, bisect_right(self._starts, position) - 1
        if key != self._latest[0]:
            paging, start, ranking = self.paging, self._starts[key[1]], self._rankings[key[1]]
            if start in self.question:
                self._latest = key, paging.for_question(position, ranking, start)
            else:
                self._latest = key, paging.resident(position, ranking)
        return self._latest[1]

    def room(self, start: int) -> int:
        """How many tokens from there see the same pages."""
        paging, following = self.paging, bisect_right(self._starts, start)
        moves_on = max(start - start % paging.stride + paging.stride, paging.tokens)
        return min([moves_on, self.due, *self._starts[following : following + 1]]) - start

    def draft_room(self, start: int) -> int:
        """Like `room`, but a draft must not cross into the tokens that are watched."""
        unwatched = self._watched_from - start
        return min(self.room(start), unwatched if unwatched > 0 else NEVER)

    def applied(self, span: Span) -> Span:
        count = len(span.tokens)
        watched = min(span.start + count - self._watched_from, count, _WATCHED_TOKENS)
        if watched > 0:
            span = span._replace(outputs=max(span.outputs, watched), watched=True)
        return span._replace(resident=self.resident(span.start))

    def choose(self, position: int, ranking: Sequence[int] | None) -> None:
        """After a scoring: the pages from best to worst, or None to go on as before."""
        if ranking is not None:
            self._starts.append(position)
            self._rankings.append(ranking[: self.paging.tokens // PAGE_TOKENS])
        while self.due <= position:
            self.due = next(self._scorings)

    @property
    def _watched_from(self) -> int:
        is_question_next = self.question and self.due == self.question.start
        if self.paging.policy != "qk" or is_question_next:
            return NEVER
        return self.due - _WATCHED_TOKENS


def _positions_of_scorings(paging: Paging, prompt_tokens: int, question: range) -> Iterator[int]:
    tokens, policy, tau = paging
    stride, position = paging.stride, tokens

    def interval() -> int:
        return max(tau, position // _HISTORY_PER_TOKEN)

    while policy == "qk" and position < (question.start or prompt_tokens):
        yield position
        position += -(-interval() // stride) * stride  # or it would cut the prompt's steps
    if question:
        yield question.start
    position = max(prompt_tokens, tokens)
    position += interval() if prompt_tokens > tokens else 0
    while True:
        yield NEVER if policy == "lru" else position
        position += interval()
