"""What a reply's text is parsed into. Parts come in the order in which they were written."""

from typing import Any, NamedTuple


class Thought(NamedTuple):
    text: str


class Answer(NamedTuple):
    text: str


class Call(NamedTuple):
    """Opens a tool call."""

    name: str


class Arguments(NamedTuple):
    """A piece of the JSON object of the latest call."""

    text: str


Part = Thought | Answer | Call | Arguments


class Meaning(NamedTuple):
    """A whole reply, as a client keeps it."""

    content: str
    reasoning: str
    calls: list[tuple[str, Any]]  # a name, and arguments or their JSON text
