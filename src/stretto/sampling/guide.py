"""Says which tokens a reply's grammar and reasoning allow, force, or shield from stop strings."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from stretto.core.constraints import Grammar, Reasoning
from stretto.sampling.grammar import Mask, Parser
from stretto.sampling.lexicon import lexicon_of
from stretto.sampling.reasoning import Thinking, Thought
from stretto.sampling.stray_calls import StrayCalls
from stretto.sampling.triggers import Seen, Triggers
from stretto.weights.tokenizer import Tokenizer

_MOST_BEFORE_REASONING = 64  # tokens of white space and of the start tag


class Phase(Enum):
    """What the grammar is doing."""

    ABSENT = auto()
    WAITING = auto()  # for a trigger
    OPENING = auto()  # it holds, unless the reply turns out to begin with the start tag
    TAGGING = auto()  # the reply has left it, for a start tag that is not yet whole
    SPARING = auto()  # it holds as soon as the reasoning ends
    PAUSING = auto()  # it holds, but one token of white space may first follow the end tag
    HOLDING = auto()


class _Unread(NamedTuple):
    """A linked list of the tokens that a waiting grammar may have to read."""

    earlier: "_Unread | None"
    token: int | None  # None if only a part of it is meant
    piece: bytes


class Place(NamedTuple):
    """All that a guide knows of a reply, so that it can return there."""

    phase: Phase
    thought: Thought
    text: bytes = b""  # in which the start tag is looked for
    unread: _Unread | None = None
    parsed: int = 0  # tokens that the parser has read
    seen: Seen = Seen()  # in which a trigger is looked for


class Move(NamedTuple):
    """What a token would do."""

    place: Place
    feed: list[int]  # for the parser
    answer: int  # how many of the token's last bytes stop strings apply to


class Guide:
    """`move` says what a token would do, and `make` does it, so that a draw can be tried first."""

    def __init__(
        self, grammar: Grammar | None, reasoning: Reasoning | None, tokenizer: Tokenizer
    ) -> None:
        self._tokenizer = tokenizer
        self.thinking = Thinking(reasoning or Reasoning("", ()), tokenizer)
        self._spares_reasoning = bool(grammar and grammar.spares_reasoning and reasoning)
        self._is_for_calls = bool(grammar and grammar.is_for_calls)
        self._is_lark = bool(grammar and grammar.kind == "lark")  # so written by us, for a template
        inner = grammar and grammar.in_reasoning
        self._stray_calls = StrayCalls(inner, tokenizer) if inner else None
        phase = Phase.ABSENT
        if grammar:
            self._parser, self._triggers = Parser(grammar, tokenizer), Triggers(grammar.triggers)
            self._spell = lexicon_of(tokenizer).spell
            phase = Phase.WAITING if grammar.triggers else Phase.HOLDING
            if self._spares_reasoning and not grammar.triggers:
                phase = Phase.SPARING if self.thinking.first.inside else Phase.OPENING
        self.place = Place(phase, self.thinking.first)

    def forced(self, drawn: int = -1) -> tuple[int, Move] | None:
        """The token that must come instead of the one that was drawn, if any."""
        tokens = self.thinking.forced(self.place.thought)
        if not tokens and drawn in self._tokenizer.end_tokens and self._owes_answer():
            tokens = self.thinking.closing
        if not tokens or not (move := self.move(tokens[0])):
            return None
        place = move.place._replace(thought=move.place.thought._replace(forced=tokens[1:]))
        return tokens[0], move._replace(place=place)

    def foreseen(self) -> list[int]:
        """The next tokens, as far as a budget or the grammar leaves no choice of text."""
        if tokens := self.thinking.forced(self.place.thought):
            return list(tokens)
        holds = self.place.phase in (Phase.HOLDING, Phase.PAUSING, Phase.OPENING)
        return self._parser.forced() if holds else []

    def move(self, token: int) -> Move | None:
        """None if the token is not allowed. Nothing changes until the move is made."""
        place, piece = self.place, self._tokenizer.piece(token)
        phase = place.phase
        thought, outside = self.thinking.after(place.thought, piece, self._may_open())
        follows_tag = place.thought.inside or place.thought.is_fresh
        answer = len(outside.lstrip() if follows_tag else outside)
        held = 0 if self._is_for_calls else answer  # `answer`, where the grammar holds
        match phase:
            case Phase.ABSENT:
                return Move(Place(phase, thought), [], answer)
            case Phase.WAITING:
                return self._while_waiting(token, thought, outside, answer)
            case Phase.SPARING if thought.inside:
                return Move(Place(phase, thought), [], 0)
            case Phase.SPARING:
                feed = self._readable([(None, outside.lstrip())])
                after = Place(Phase.PAUSING if thought.is_fresh else Phase.HOLDING, thought)
                return None if feed is None else Move(after, feed, held)
            case Phase.OPENING | Phase.TAGGING:
                return self._while_opening(token, thought, held)
        if self._parser.allows(token):
            return Move(Place(Phase.HOLDING, thought), [token], held)
        if feed := self._parser.respelt(token):
            return Move(Place(Phase.HOLDING, thought), feed, held)
        if token in self._tokenizer.end_tokens and self._ends_in_calls():
            return Move(place, [], 0)
        if phase is Phase.PAUSING and piece.isspace():
            return Move(Place(Phase.HOLDING, thought), [], 0)
        return None

    def make(self, move: Move) -> None:
        place = move.place
        if place.phase is Phase.SPARING:
            self._parser.go_back(0)
        elif place.phase is not Phase.ABSENT:
            self._parser.accept(move.feed)
            place = place._replace(parsed=len(self._parser.read))
        self.place = place

    def go_back(self, place: Place) -> None:
        """Returns to a place where it has been."""
        self.place = place
        if place.phase is Phase.OPENING:  # the parser may have been cleared since
            self._parser.go_back(0)
            self._parser.accept([token for token, _ in _listed(place.unread) if token is not None])
        elif place.phase is not Phase.ABSENT:
            self._parser.go_back(place.parsed)

    def mask_after(self, refused: int) -> Mask:
        """The tokens to draw from again. A trigger in the refused token counts as pulled."""
        place, piece = self.place, self._tokenizer.piece(refused)
        match place.phase:
            case Phase.WAITING if not (self._spares_reasoning and place.thought.inside):
                start = self._triggers.find(place.seen, refused, piece) or 0
                feed = self._readable(_from(place.unread, len(place.seen.text) - start))
                self.make(Move(Place(Phase.HOLDING, place.thought), feed or [], 0))
            case Phase.WAITING | Phase.SPARING:  # it went on past the end tag, the wrong way
                return self._only(self._spell(piece[:1]) or [])
            case Phase.TAGGING:
                rest = self.thinking.start[len(place.text.lstrip()) :]
                return self._only(self._spell(rest[:1]) or [])
            case Phase.OPENING if not place.text:
                tag = self._tokenizer.encode(self.thinking.start.decode())
                return self._parser.mask() | self._only(tag if len(tag) == 1 else [])
        return self._parser.mask()

    def _may_open(self) -> bool:
        """Whether a start tag would be one, rather than text in a call or an answer."""
        if self.place.phase not in (Phase.HOLDING, Phase.PAUSING):
            return True
        if self._spares_reasoning or not self._is_lark:
            return not self._spares_reasoning
        if len(self._parser.read) > _MOST_BEFORE_REASONING:
            return False
        text = b"".join(map(self._tokenizer.piece, self._parser.read)).lstrip()
        return self.thinking.start[:-1].startswith(text)

    def _owes_answer(self) -> bool:
        """Whether the reply is in reasoning that it must close before it may end."""
        if self._stray_calls and self.place.thought.inside:
            return not self._ends_in_calls()
        return self.place.phase is Phase.SPARING

    def _ends_in_calls(self) -> bool:
        calls = self._stray_calls
        return bool(calls and self.place.thought.inside and calls.end(self._parser.read))

    def _while_waiting(
        self, token: int, thought: Thought, outside: bytes, answer: int
    ) -> Move | None:
        place, piece = self.place, self._tokenizer.piece(token)
        if self._spares_reasoning and thought.inside:
            return Move(Place(Phase.WAITING, thought), [], 0)
        whole = token if not self._spares_reasoning or outside == piece else None
        piece = outside if whole is None else piece
        unread = _Unread(place.unread, whole, piece)
        start = self._triggers.find(place.seen, -1 if whole is None else token, piece)
        if start is None:
            seen = self._triggers.after(place.seen, piece)
            return Move(Place(Phase.WAITING, thought, unread=unread, seen=seen), [], answer)
        written = len(place.seen.text) - start
        if (feed := self._readable(_from(unread, written + len(piece)))) is not None:
            return Move(Place(Phase.HOLDING, thought), feed, 0 if self._is_for_calls else answer)
        if self._readable(_from(place.unread, written)) is not None:
            return None
        # What is already written does not fit the grammar, so this trigger was a false alarm.
        return Move(Place(Phase.WAITING, thought), [], answer)

    def _while_opening(self, token: int, thought: Thought, held: int) -> Move | None:
        place, piece, tag = self.place, self._tokenizer.piece(token), self.thinking.start
        text = place.text + piece
        if thought.inside and text.lstrip().startswith(tag):
            return Move(Place(Phase.SPARING, thought), [], 0)
        may_be_tag = bool(piece) and tag.startswith(text.lstrip())
        if place.phase is Phase.OPENING and self._parser.allows(token):
            if may_be_tag:
                unread = _Unread(place.unread, token, piece)
                return Move(Place(Phase.OPENING, thought, text, unread), [token], held)
            return Move(Place(Phase.HOLDING, Thought()), [token], held)
        # White space alone is no sign that the model means to reason.
        if may_be_tag and text.strip():
            return Move(Place(Phase.TAGGING, thought, text), [], 0)
        return None

    def _readable(self, parts: list[tuple[int | None, bytes]]) -> list[int] | None:
        """The tokens by which the parser can read these, if it can.

        A grammar may name a token or spell its text, so both are tried.
        """
        feed: list[int] = []
        for token, piece in parts:
            if token is not None and self._parser.allows_all([*feed, token]):
                feed.append(token)
            elif (spelt := self._spell(piece)) is None:
                return None
            else:
                feed += spelt
        return feed if self._parser.allows_all(feed) else None

    def _only(self, tokens: list[int]) -> Mask:
        mask = np.zeros(len(self._tokenizer), np.bool_)
        mask[tokens] = True
        return mask


def _listed(unread: _Unread | None) -> list[tuple[int | None, bytes]]:
    return _from(unread, 2**62)


def _from(unread: _Unread | None, count: int) -> list[tuple[int | None, bytes]]:
    """The tokens that make up the last `count` bytes."""
    parts = []
    while unread and count > 0:
        unread, token, piece = unread
        parts.append((token if len(piece) <= count else None, piece[-count:]))
        count -= len(piece)
    return parts[::-1]
