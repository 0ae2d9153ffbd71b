"""Chooses the drafters and the tree for each sequence and step, down to none.

A guess is expected to gain the chance of its path, in tokens. The step gets the guesses that
bring the mean time for a token, over all its replies, lowest. So a reply that is already quick
gets little of the others' time.
"""

import time
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from stretto.core.batch import Span
from stretto.core.drafting import LOOKUP_TYPES
from stretto.draft.chances import Chances
from stretto.draft.costs import MOST_ROWS, Costs
from stretto.draft.drafter import Ask, Drafter, Reply
from stretto.draft.merged import Draft, Merged
from stretto.draft.tree import Tree

_LEAST_GAIN = 1.03  # estimates are not finer than that
_LEAST_SHARED_GAIN = 1.12  # as rows for one reply slow the others
_CLEAR_GAIN = 1.15  # if free drafters gain this much, a costly one is not judged by that step
_LEAST_CHANCE = 0.03  # of a guess that gets a row
_FIRST_TRIES = 24  # that a costly drafter gets before it must pay
_BESIDE_PROMPTS = 0.5  # the chance that a guess needs when it takes a row from a prompt
_PROBING_SHARE = 0.01  # of the time, for trying a drafter that has not been paying
# Looking guesses up takes several percent of a quick model's step. So for every six steps without
# a draft, a reply skips one more between two look-ups, until those take only this share.
_PATIENCE, _FRUITLESS_SHARE, _LONGEST_PAUSE = 6, 0.003, 15
_NO_DRAFT = Draft([], [])


@dataclass(eq=False)
class Writer:
    """What the governor knows of one reply."""

    reply: Reply
    chances: dict[Drafter, Chances] = field(default_factory=dict)
    proposed: list[tuple[Chances, Tree]] = field(default_factory=list)  # for the step under way
    length: int = 0  # of the reply's tokens when they were proposed
    fruitless: int = 0  # steps since it has had a draft
    pause: int = 0  # steps until it is looked up again

    def settle(self) -> None:
        """Before the next step: scores what was proposed for the last."""
        for chances, tree in self.proposed:
            chances.learn(tree, self.reply.tokens[self.length :])
        self.proposed.clear()
        self.length = len(self.reply.tokens)


class Turn(NamedTuple):
    """A reply's part in a step."""

    writer: Writer
    span: Span
    depth: int


@dataclass
class _Record:
    """How a drafter that takes time has been doing, with some number of sequences."""

    speed_up: float = 1.0  # with it, against plain steps
    tries: int = 0
    rests_until: int = 0

    def is_due(self, step: int, without: float) -> bool:
        """Whether to ask it in a step whose speed-up is `without` if it is not asked."""
        is_new = self.tries < _FIRST_TRIES and without < _CLEAR_GAIN
        return is_new or self.speed_up > without * _LEAST_GAIN or step >= self.rests_until

    def note(self, speed_up: float) -> None:
        self.tries += 1
        self.speed_up += (speed_up - self.speed_up) * max(1 / self.tries, 0.05)


class Governor:
    def __init__(
        self,
        drafters: Sequence[Drafter],
        weights_read: Callable[[int], float],
        end_tokens: Container[int] = (),
    ) -> None:
        self._drafters, self._weights_read, self._ends = drafters, weights_read, end_tokens
        self._chances = {drafter: Chances() for drafter in drafters}
        automatic = [drafter for drafter in drafters if drafter.name not in LOOKUP_TYPES]
        self._free = [drafter for drafter in automatic if drafter.is_free]
        self._costly = [drafter for drafter in automatic if not drafter.is_free]
        self._costs: dict[int, Costs] = {}
        self._records: dict[tuple[Drafter, int], _Record] = {}
        self._step = 0
        self._lookup_seconds = self._token_seconds = 0.0  # for each reply of a step, lately

    def choose(self, turns: Sequence[Turn], rows: int, spans: int, room: int) -> list[Draft]:
        """`rows` and `spans` are those of the whole step; `room` is how many rows it may gain."""
        drafts, governed = [_NO_DRAFT] * len(turns), []
        room = min(max(room, 0), MOST_ROWS * len(turns))  # an image may overfill a step
        for index, turn in enumerate(turns):
            turn.writer.settle()
            if turn.writer.reply.options.stages is None:
                governed.append(index)
            else:
                drafts[index] = self._as_named(turn, room)
                room -= len(drafts[index].tokens)
        if governed and room:
            costs = self._costs_of(spans) if rows == spans else None
            chosen = self._governed([turns[i] for i in governed], rows, costs, min(room, MOST_ROWS))
            for index, draft in zip(governed, chosen, strict=True):
                drafts[index], writer = draft, turns[index].writer
                if draft.tokens:
                    writer.fruitless = writer.pause = 0
                else:
                    writer.fruitless += 1
                    writer.pause = writer.pause - 1 if writer.pause else self._pause(writer)
        return drafts

    def note_step(self, spans: int, extra_rows: int, seconds: float, *, is_typical: bool) -> None:
        """`seconds` is without the guessing. A step is typical if all its spans decode."""
        self._step += 1
        if is_typical and extra_rows <= MOST_ROWS:
            (costs := self._costs_of(spans)).note(self._step, extra_rows, seconds)
            self._token_seconds = costs.plain_seconds / spans

    def finish(self, writer: Writer) -> None:
        for drafter in self._drafters:
            drafter.finish(writer.reply)

    def close(self) -> None:
        for drafter in self._drafters:
            drafter.close()

    def _as_named(self, turn: Turn, room: int) -> Draft:
        """For a reply that names its drafters: all that the first one with a guess proposes."""
        named = [stage.type for stage in turn.writer.reply.options.stages or ()]
        given = [each for each in self._free if each.name in ("prediction", "forced")]
        listed = [each for name in named for each in self._drafters if each.name == name]
        for drafter in given + listed if room else ():
            self._ask(drafter, [turn], [merged := Merged()], 0, 0)
            if merged.chances:
                return merged.best(room)
        return _NO_DRAFT

    def _governed(
        self, turns: list[Turn], rows: int, costs: Costs | None, room: int
    ) -> list[Draft]:
        """`costs` is None if the step also reads a prompt: then only likely guesses get a row."""
        asked = [index for index, turn in enumerate(turns) if not turn.writer.pause]
        if not (asked or self._costly):
            return [_NO_DRAFT] * len(turns)
        trees = [Merged(self._ends) for _ in turns]
        floor = max((costs.ratios[1] - 1) * rows, _LEAST_CHANCE) if costs else _BESIDE_PROMPTS
        # Even what is not worth a row is asked for, since that is how a drafter is measured.
        lowest = max(floor / 3, 2 * _LEAST_CHANCE) if costs else floor
        if asked:
            self._look_up([turns[i] for i in asked], [trees[i] for i in asked], lowest)
        if not costs:
            sure = (sum(chance >= floor for chance in tree.chances) for tree in trees)
            return [
                tree.best(min(n, room // len(trees))) for tree, n in zip(trees, sure, strict=True)
            ]
        if costs.needs_plain_step:
            return [_NO_DRAFT] * len(trees)

        owners, speed_up = _best(trees, rows, costs.ratios[: room + 1], 0)
        for drafter in self._costly if costs.plain_seconds else ():
            record = self._records.setdefault((drafter, rows), _Record())
            if record.is_due(self._step, speed_up):
                start = time.perf_counter()
                self._ask(drafter, turns, trees, floor, rows / costs.plain_seconds)
                spent = (time.perf_counter() - start) / costs.plain_seconds
                owners, with_it = _best(trees, rows, costs.ratios[: room + 1], spent)
                if speed_up < _CLEAR_GAIN:  # or it would get the credit for others' guesses
                    record.note(with_it)
                record.rests_until = self._step + int(spent / _PROBING_SHARE)
        counts = map(owners.count, range(len(trees)))
        return [tree.best(n) if n else _NO_DRAFT for tree, n in zip(trees, counts, strict=True)]

    def _look_up(self, turns: list[Turn], trees: list[Merged], floor: float) -> None:
        is_typical = all(turn.writer.chances for turn in turns)  # a first look indexes the prompt
        start = time.perf_counter()
        for drafter in self._free:
            self._ask(drafter, turns, trees, floor, 0)
        if is_typical:
            seconds = (time.perf_counter() - start) / len(turns)
            self._lookup_seconds += (seconds - self._lookup_seconds) * 0.1

    def _pause(self, writer: Writer) -> int:
        allowance = _FRUITLESS_SHARE * self._token_seconds
        needed = int(self._lookup_seconds / allowance) if allowance else _LONGEST_PAUSE
        return min(writer.fruitless // _PATIENCE, needed, _LONGEST_PAUSE)

    def _ask(
        self, drafter: Drafter, turns: list[Turn], trees: list[Merged], floor: float, pace: float
    ) -> None:
        """Adds the drafter's guesses for each turn to that turn's tree."""
        asks = []
        for writer, span, depth in turns:
            if not (chances := writer.chances.get(drafter)):
                chances = writer.chances[drafter] = Chances(self._chances[drafter])
            asks.append(Ask(writer.reply, span, depth, chances.of, floor, pace))
        for turn, merged, tree in zip(turns, trees, drafter.propose(asks), strict=True):
            if tree:
                chances = turn.writer.chances[drafter]
                turn.writer.proposed.append((chances, tree))
                merged.add(tree, chances.of)

    def _costs_of(self, sequences: int) -> Costs:
        if sequences not in self._costs:
            self._costs[sequences] = Costs(sequences, self._weights_read)
        return self._costs[sequences]


def _best(
    trees: list[Merged], rows: int, ratios: list[float], spent: float
) -> tuple[list[int], float]:
    """The tree of each guess that is worth a row; and the speed-up, with `spent` on guessing."""
    savings = []  # in steps for a token
    for owner, tree in enumerate(trees):
        tokens = 1.0
        for chance in sorted(tree.chances, reverse=True):
            savings.append((1 / tokens - 1 / (tokens := tokens + chance), owner))
    savings.sort(reverse=True)
    best, steps = 0, float(rows)
    most = (_LEAST_GAIN if rows == 1 else _LEAST_SHARED_GAIN) / (1 + spent)
    for count, ((saving, _), ratio) in enumerate(zip(savings, ratios[1:], strict=False), 1):
        steps -= saving
        if (speed_up := rows / steps / (ratio + spent)) > most:
            best, most = count, speed_up
    return [owner for _, owner in savings[:best]], most if best else 1 / (1 + spent)
