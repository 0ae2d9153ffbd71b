"""One reply's search: its own tokens, indexed as they grow, and the leads that they have."""

from array import array
from collections.abc import Iterable
from operator import itemgetter
from typing import NamedTuple

from stretto.draft.drafter import Reply
from stretto.draft.lookup.branching import Lead
from stretto.draft.lookup.evidence import Scale, scale
from stretto.draft.lookup.text import BREAK, REACH, Text
from stretto.draft.lookup.trail import Trail

_COPYING = 8  # a match this long is taken for a copy
_HEAD_START = 3  # tokens that a match on the trail is worth beyond its own
_RIVALRY = 4  # a match that is this many times shorter than the best says nothing more
_CHECKED = 8  # last tokens that would differ after a ban


class Source(NamedTuple):
    text: Text
    scale: Scale


class TrailScales(NamedTuple):
    on: Scale
    resuming: tuple[Scale, ...]  # in the order of `Trail.resumptions`


def trail_scales(name: str, trust: float) -> TrailScales:
    changes = ("insertion", "swap", "replacement")
    return TrailScales(scale(name, trust), tuple(scale(f"{name} {c}", 2.5) for c in changes))


class Search:
    def __init__(self, reply: Reply, start: int = 0) -> None:
        """The reply's tokens before `start` are left out."""
        self._reply, self._start = reply, start
        self.own = Text()
        self.trail: Trail | None = None

    def catch_up(self) -> None:
        """Indexes the reply's new tokens, after forgetting any that a ban has taken back."""
        tokens, own = self._reply.tokens, self.own
        known = self._start + len(own)
        checked = min(len(own), _CHECKED)
        if checked and tokens[known - checked : known] != own.tokens[-checked:].tolist():
            same = max(min(self._reply.prompt_tokens, len(tokens), known), self._start)
            indexed = own.tokens[REACH + same - self._start :]
            for token, old in zip(tokens[same:], indexed, strict=False):
                if token != old:
                    break
                same += 1
            own.cut(same - self._start)
            known, self.trail = same, None
        own.extend(tokens[known:])

    def leads(
        self, sources: Iterable[Source], depth: int, least: int = 1, on: TrailScales | None = None
    ) -> list[Lead]:
        """The places that match at least `least` tokens, the weightiest first.

        With `on`, it also follows the text that the reply is copying, and looks there first.
        """
        ending, tokens, trail = self.own.ending(), self._reply.tokens, self.trail if on else None
        leads: list[Lead] = []
        detour, taken = 0, None  # tokens since it left the trail, and where it has rejoined
        if trail and on:
            detour = trail.follow(tokens)
            if match := trail.rejoined(detour, ending):
                length, taken = match
                run = self._run(trail.source, taken, depth)
                leads.append(Lead((length + _HEAD_START) ** 2, length, on.on, run))
            if detour and (not match or match[0] < 2):
                for place, kinds in zip(trail.resumptions(detour), on.resuming, strict=False):
                    if place != taken:
                        leads.append(Lead(3, 0, kinds, self._run(trail.source, place, depth)))

        best, copied = 0, None
        for text, kinds in sources:
            # Earlier requests hold much of this prompt too, and an echo is no second witness.
            echoes = [lead.run for lead in leads] if best else []
            for length, place in text.find(ending, max(least, best, 2 if best else 1)):
                if length > best:
                    best, copied = length, (text, place)
                elif length * _RIVALRY < best:
                    break
                is_taken = trail and place == taken and text is trail.source
                if not is_taken and not _is_echo(run := self._run(text, place, depth), echoes):
                    leads.append(Lead(length * length, length, kinds, run))

        if on and trail and taken and detour and leads[0].length >= _COPYING:
            self.trail = Trail(trail.source, taken, len(tokens))
        elif on and copied and best >= _COPYING and (detour or not trail):
            self.trail = Trail(*copied, len(tokens))
        leads.sort(key=itemgetter(0), reverse=True)
        return leads

    def _run(self, text: Text, place: int, depth: int) -> "array[int]":
        run = text.tokens[place : place + depth]
        if len(run) < depth and text is self.own:  # a copy that reaches its own start repeats
            return (run * (depth // len(run) + 1))[:depth]
        return run


def _is_echo(run: "array[int]", others: "list[array[int]]") -> bool:
    """Also if it only differs by ending sooner, as an earlier request does."""
    if others and BREAK in run:
        run = run[: run.index(BREAK)]
        return any(other[: len(run)] == run for other in others)
    return run in others
