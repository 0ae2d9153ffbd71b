"""A chat reply as a list of blocks, each of which opens, grows and closes before the next."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from pydantic_core import from_json

from stretto.api.wire import new_id
from stretto.chat.parts import Answer, Arguments, Call, Meaning, Part, Thought
from stretto.chat.turn import Turn
from stretto.core.text import well_formed
from stretto.engine.messages import Finished, Token


@dataclass(eq=False)
class Block:
    kind: Literal["thought", "answer", "call"]
    index: int
    name: str = ""
    call_id: str = ""
    pieces: list[str] = field(default_factory=list)
    complete: bool = False  # closed, and not cut short by a limit

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    @property
    def arguments(self) -> dict[str, Any]:
        """As far as a limit has let them come."""
        try:
            value = from_json(well_formed(self.text), allow_partial=True)
        except ValueError:
            return {}
        return value if isinstance(value, dict) else {}


class Change(NamedTuple):
    kind: Literal["open", "grow", "close"]
    block: Block
    text: str = ""


class Transcript:
    def __init__(self, turn: Turn, call_prefix: str = "call_") -> None:
        self._parser, self._call_prefix = turn.parser(), call_prefix
        self._remember, self._tokens = turn.remember, list[int]()
        self.blocks: list[Block] = []
        self.calls: list[Block] = []
        self.reasoning_tokens = 0

    def joined(self, kind: str) -> str:
        return "".join(block.text for block in self.blocks if block.kind == kind)

    def read(self, update: Token | Finished) -> Iterator[Change]:
        if isinstance(update, Token):
            self._tokens.append(update.id)
            for part in self._parser.feed(update.text):
                yield from self._add(part)
            self.reasoning_tokens += bool(self.blocks) and self.blocks[-1].kind == "thought"
        else:
            complete = update.finish_reason == "stop"
            for part in self._parser.finish(complete):
                yield from self._add(part)
            # The tokens of a stop string, or of half a call, are not what the client has.
            is_shown = update.reason == "end" or not (complete or self.calls)
            if self._remember and is_shown:
                calls = [(call.name, call.text) for call in self.calls]
                meaning = Meaning(self.joined("answer"), self.joined("thought"), calls)
                self._remember(meaning, self._tokens)
            yield from self._close(complete=complete)

    def _add(self, part: Part) -> Iterator[Change]:
        count, latest = len(self.blocks), self.blocks[-1].kind if self.blocks else None
        match part:
            case Call(name):
                self.calls.append(Block("call", count, name, new_id(self._call_prefix)))
                yield from self._open(self.calls[-1])
            case Thought(text) if text and latest != "thought":
                yield from self._open(Block("thought", count))
            case Answer(text) if text and latest != "answer":
                yield from self._open(Block("answer", count))
        if isinstance(part, Thought | Answer | Arguments) and part.text:
            self.blocks[-1].pieces.append(part.text)
            yield Change("grow", self.blocks[-1], part.text)

    def _open(self, block: Block) -> Iterator[Change]:
        yield from self._close(complete=True)
        self.blocks.append(block)
        yield Change("open", block)

    def _close(self, *, complete: bool) -> Iterator[Change]:
        for block in self.blocks[-1:]:
            block.complete = complete
            yield Change("close", block)
