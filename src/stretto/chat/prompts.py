"""Raw and rendered prompts, to tokens."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from operator import eq
from typing import Any, NamedTuple

from stretto.chat.attachments import Prepared
from stretto.chat.disguise import Disguise
from stretto.core.errors import ContextExceededError, RequestError
from stretto.core.fields import as_list
from stretto.core.media import Placed, Run
from stretto.core.text import well_formed
from stretto.engine.model import Model

_PLACEHOLDER = re.compile(r"\{(query|document)\}")
_MEDIA_WORD = re.compile("image|video|audio")
# Shorter texts are tokenized to find their length, since some tokenizers drop characters.
_QUICK_TO_TOKENIZE = 100_000


class Prompt(NamedTuple):
    tokens: list[int]
    media: Placed = ()

    def with_opening(self, opening: list[int], replaced: int = 0) -> "Prompt":
        """Behind those tokens, which may take the place of its first."""
        shift = len(opening) - replaced
        media = tuple((at + shift, run) for at, run in self.media)
        return Prompt(opening + self.tokens[replaced:], media)


def as_batch(given: Any) -> list[Any]:
    """A list with no number at its top level holds several raw prompts; anything else is one."""
    batched = isinstance(given, list) and given and not any(isinstance(p, int) for p in given)
    return given if batched else [given]


class Prompts:
    def __init__(self, model: Model, marks: Sequence[str] = ()) -> None:
        """`marks` are what the family's templates print for a medium."""
        self.marks = marks
        self._model, self._tokenizer = model, model.tokenizer
        self._pair_template = model.file.get("tokenizer.chat_template.rerank", str, "")
        self._room = model.longest_prompt + 1
        fitting = self._room * self._tokenizer.longest_token - 1
        self._most_characters = max(fitting, _QUICK_TO_TOKENIZE)
        self.disguise = Disguise([*self._tokenizer.control_tokens, *marks])

    def from_raw(self, prompt: Any) -> list[int]:
        """Text, token ids or a mix. Control tokens are parsed, and BOS goes before leading text."""
        return self._framed("prompt", prompt, self._tokenizer.with_bos)

    def to_embed(self, field: str, content: Any, limit: int | None = None) -> list[int]:
        """Like a raw prompt, but closed with EOS or SEP if the model wants that."""
        if any(map(_holds_media, as_list(content))):
            raise RequestError(field, "only text can be embedded, not images, video or audio")
        frame, is_text = self._tokenizer.with_special, isinstance(content, str)
        if limit and is_text:
            content = content[: self._most_characters]
        tokens = self._framed(field, content, frame)
        return _cut(tokens, frame([]), limit) if limit else tokens

    def to_rank(self, query: str, document: str, limit: int | None = None) -> tuple[list[int], int]:
        """A reranker's input, and where its second segment starts. A limit cuts the document."""
        if not limit:
            return self._pair(query, document)
        tokens, second = self._pair(query, document[: max(self._most_characters - len(query), 0)])
        return _cut(tokens, self._pair(query, "")[0], limit), second

    def tokenize(self, field: str, content: Any, *, parse_control: bool = True) -> list[int]:
        tokens: list[int] = []
        for part in as_list(content):
            if isinstance(part, str):
                tokens += self._tokenizer.encode(well_formed(part), parse_control=parse_control)
            elif type(part) is int:
                tokens.append(part)
            else:
                raise RequestError(field, "expected text, or a list of token ids and texts")
        return tokens

    def with_media(self, pieces: Sequence[str | Prepared], *, is_rendered: bool) -> Prompt:
        """A medium's own texts are tokenized together with those around it.

        In a template's output, the request's own texts are disguised.
        """
        self.check_length(sum(len(piece) for piece in pieces if isinstance(piece, str)))
        encode = self._encode if is_rendered else self._tokenizer.encode
        tokens, media, text, before = list[int](), [], "", ""
        for piece, placeholder in self._flattened(pieces):
            if isinstance(piece, str):
                text += piece
                continue
            # Between tokens, as in the whole text: some tokenizers treat a beginning differently.
            *own, token = encode(before + text + placeholder)[bool(before) :]
            media.append((len(tokens) + len(own), piece))
            tokens += own + [token] * piece.length
            text, before = "", placeholder
        tokens += encode(before + text)[bool(before) :]
        framed = self._tokenizer.with_bos(tokens)
        return Prompt(tokens, tuple(media)).with_opening(framed[: len(framed) - len(tokens)])

    def _flattened(self, pieces: Sequence[str | Prepared]) -> Iterable[tuple[str | Run, str]]:
        for piece in pieces:
            if isinstance(piece, str):
                yield piece, ""
            else:
                placeholder = self._token_for(piece.placeholder)
                yield from ((each, placeholder) for each in piece.medium)

    def _token_for(self, placeholder: str) -> str:
        """llama.cpp's files may leave the placeholder out. Any other token will do as well."""
        tokenizer = self._tokenizer
        if len(tokenizer.encode(placeholder)) == 1 == len(tokenizer.encode(placeholder * 2)) - 1:
            return placeholder
        controls, framing = tokenizer.control_tokens, {tokenizer.bos, *tokenizer.end_tokens}
        return min(controls, key=lambda text: controls[text] in framing)

    def check_length(self, characters: int) -> None:
        """Refuse a text that cannot possibly fit, before spending time on it."""
        if characters > self._most_characters:
            fewest = characters // self._tokenizer.longest_token
            raise ContextExceededError(fewest, self._room, exact=False)

    def check_count(self, messages: int) -> None:
        """Likewise for messages, at a token each."""
        if messages > self._room:
            raise ContextExceededError(messages, self._room, exact=False)

    def _framed(
        self, field: str, content: Any, frame: Callable[[list[int]], list[int]]
    ) -> list[int]:
        parts = as_list(content)
        self.check_length(sum(len(part) for part in parts if isinstance(part, str)))
        tokens = self.tokenize(field, content)
        return frame(tokens) if parts and isinstance(parts[0], str) else tokens

    def _pair(self, query: str, document: str) -> tuple[list[int], int]:
        self.check_length(len(query) + len(document))
        if not self._pair_template:
            texts = (self.tokenize("query", t, parse_control=False) for t in (query, document))
            return self._tokenizer.pair(*texts)
        given = self.disguise.hide({"query": query, "document": document})
        tokens = self._encode(_PLACEHOLDER.sub(lambda found: given[found[1]], self._pair_template))
        return tokens, len(tokens)

    def _encode(self, rendered: str) -> list[int]:
        return self._tokenizer.encode(rendered, reveal=self.disguise.reveal)


def _holds_media(given: Any) -> bool:
    match given:
        case {"multimodal_data": media}:
            return bool(media)
        case {"content": list(parts)}:
            return any(map(_holds_media, parts))
    return isinstance(given, dict) and any(
        _MEDIA_WORD.search(str(name)) for name in (*given, given.get("type"))
    )


def _cut(tokens: list[int], frame: list[int], limit: int) -> list[int]:
    """Drop the end of a text, but none of its frame, which is the same input without the text."""
    if len(tokens) <= limit:
        return tokens
    if len(frame) >= limit:
        raise RequestError(
            "truncate_prompt_tokens", f"{limit} leaves no room beside {len(frame)} other tokens"
        )
    closing = sum(takewhile(bool, map(eq, reversed(tokens), reversed(frame))))
    return tokens[: limit - closing] + tokens[len(tokens) - closing :]
