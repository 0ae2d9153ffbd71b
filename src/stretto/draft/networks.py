"""The drafters with weights: one token a step, or a block of them at once."""

import heapq
import time
from collections.abc import Sequence
from itertools import count, takewhile

from stretto.backends.ops import Backend
from stretto.cache.allocator import Allocator
from stretto.core.batch import Candidates, Span
from stretto.core.drafting import Stage
from stretto.draft.drafter import Ask, Reply
from stretto.draft.ranking import Ranked, ranked
from stretto.draft.tree import ROOT, Guess, Tree, chain
from stretto.models.drafters.network import DraftNetwork

_CANDIDATES = 16
_USUAL_LENGTH = 3  # of a chain that was asked for by name
_MOST_GUESSES = 48


class NetworkDrafter:
    is_free = False

    def __init__(
        self, network: DraftNetwork, backend: Backend, vocabulary: int, states: Allocator | None
    ) -> None:
        self.name, self._block, self._tokens = network.type, network.block, network.tokens
        self._backend, self._vocabulary, self._states = backend, vocabulary, states
        # Running means: the time of a drafting step, and the chance of its first guess
        self._step_seconds, self._best_chance = 0.0, 0.6

    def propose(self, asks: Sequence[Ask]) -> list[Tree]:
        levels = self._at_once(asks) if self._block else self._step_by_step(asks)
        return [self._tree(ask, own) for ask, own in zip(asks, levels, strict=True)]

    def finish(self, reply: Reply) -> None:
        pass

    def close(self) -> None:
        pass

    def _at_once(self, asks: Sequence[Ask]) -> list[list[Ranked]]:
        masks = [self._block[: ask.depth] for ask in asks]
        spans = [
            _plain(ask.span)._replace(tokens=[*ask.span.tokens, *own], outputs=len(own))
            for ask, own in zip(asks, masks, strict=True)
        ]
        rows = iter(self._backend.draft(spans, _CANDIDATES))
        return [
            [self._ranked(next(rows), ask.reply, ahead) for ahead in range(len(own))]
            for ask, own in zip(asks, masks, strict=True)
        ]

    def _step_by_step(self, asks: Sequence[Ask]) -> list[list[Ranked]]:
        """Each step follows the best guess, for as long as that is expected to pay."""
        levels: list[list[Ranked]] = [[] for _ in asks]
        going = {index: (_plain(ask.span), 1.0) for index, ask in enumerate(asks)}
        # A state is never written in place, so steps take turns with the target's next one.
        spares = [self._states.take() if self._states else -1 for _ in asks]
        try:
            while going:
                start = time.perf_counter()
                rows = self._backend.draft([span for span, _ in going.values()], _CANDIDATES)
                self._step_seconds += (time.perf_counter() - start - self._step_seconds) / 8
                for (index, (span, path)), row in zip(list(going.items()), rows, strict=True):
                    ask, own = asks[index], levels[index]
                    own.append(level := self._ranked(row, ask.reply, len(own)))
                    chance = ask.chance(level[0][1]) if level else 0
                    self._best_chance += (chance - self._best_chance) / 64
                    if not level or not self._goes_on(ask, len(own), path * chance, len(rows)):
                        del going[index]
                        continue
                    other = spares[index] if len(own) % 2 else ask.span.new_state
                    span = span._replace(
                        tokens=[level[0][0]],
                        start=span.start + 1,
                        old_state=span.new_state,
                        new_state=other,
                    )
                    going[index] = span, path * chance
        finally:
            if self._states:
                for spare in spares:
                    self._states.drop(spare)
        return levels

    def _goes_on(self, ask: Ask, length: int, path: float, sharers: int) -> bool:
        stage = self._stage(ask.reply)
        if ask.reply.options.stages is not None:
            return length < min(ask.depth, stage.n_max or _USUAL_LENGTH)
        forgone = ask.floor + ask.pace * self._step_seconds / sharers
        return length < ask.depth and path * self._best_chance > forgone

    def _ranked(self, row: Candidates, reply: Reply, ahead: int) -> Ranked:
        if self._tokens:
            row = row._replace(tokens=[self._tokens[id_] for id_ in row.tokens])
        least = 0 if reply.options.stages is None else self._stage(reply).p_min or 0
        index = len(reply.tokens) - reply.prompt_tokens + ahead
        guesses = ranked(row, reply.sampling, index, least)
        return [guess for guess in guesses if guess[0] < self._vocabulary]

    def _tree(self, ask: Ask, levels: list[Ranked]) -> Tree:
        stage = self._stage(ask.reply)
        if ask.reply.options.stages is None:
            return _best_first(ask, levels, independent=bool(self._block))
        best = [level[0] for level in takewhile(bool, levels[: stage.n_max])]
        return chain(best) if len(best) >= (stage.n_min or 0) else []

    def _stage(self, reply: Reply) -> Stage:
        own = (stage for stage in reply.options.stages or () if stage.type == self.name)
        return next(own, reply.options.limits)


def _plain(span: Span) -> Span:
    """Without the target's draw, as a drafter needs candidates."""
    return span._replace(traits=span.traits.numerics)


def _best_first(ask: Ask, levels: list[Ranked], *, independent: bool) -> Tree:
    """DDTree. Unless the levels are independent, each follows only the best guess before it."""
    tree: Tree = []
    order, heap = count(), list[tuple[float, int, int, int, int]]()

    def offer(parent: int, path: float, depth: int) -> None:
        for rank, (_, evidence) in enumerate(levels[depth] if depth < len(levels) else ()):
            chance = path * ask.chance(evidence)
            if chance >= ask.floor or parent == ROOT:  # those are how it is measured
                heapq.heappush(heap, (-chance, next(order), parent, depth, rank))

    offer(ROOT, 1, 0)
    while heap and len(tree) < _MOST_GUESSES:
        negated, _, parent, depth, rank = heapq.heappop(heap)
        token, evidence = levels[depth][rank]
        tree.append(Guess(token, parent, evidence))
        if independent or not rank:
            offer(len(tree) - 1, -negated, depth + 1)
    return tree
