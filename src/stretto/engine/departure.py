"""Says where a prompt left the cached one, so that a person can mend the client that sent it."""

from functools import partial
from typing import NamedTuple

from stretto.engine.generation import Generation
from stretto.engine.media import as_text
from stretto.weights.tokenizer import Tokenizer

_SHOWN_TOKENS = 12


class Departure(NamedTuple):
    token: int
    message: int | None  # as the request numbers them; None if it is in no message's text
    offset: int  # characters into that message, or else into the prompt
    before: str
    cached: str
    received: str

    def __str__(self) -> str:
        part = "the prompt" if self.message is None else f"messages[{self.message}]"
        return (
            f"the prompt leaves the cached one at token {self.token} (character {self.offset} of "
            f"{part}): after {self.before!r}, {self.cached!r} became {self.received!r}"
        )


def departure(generation: Generation, tokenizer: Tokenizer) -> Departure | None:
    """Of a prompt that was just admitted. None if it repeats a cached one, or adds to it."""
    tokens, (matched, instead, *_) = generation.sequence.tokens, generation.sequence.hit
    if not instead or instead[0] == tokens[matched]:
        return None
    request, position = generation.request, generation.in_prompt(matched)
    begun = [
        (at, index) for index, at in enumerate(request.outline.contents) if 0 <= at <= position
    ]
    start, message = max(begun) if begun else (0, None)
    decode = partial(tokenizer.decode, keep_prefix=True)
    before = decode(request.prompt[start:position])
    return Departure(
        position,
        message,
        len(before),
        as_text(tokens[max(matched - _SHOWN_TOKENS, 0) : matched], decode),
        as_text(instead[:_SHOWN_TOKENS], decode),
        as_text(tokens[matched : matched + _SHOWN_TOKENS], decode),
    )
