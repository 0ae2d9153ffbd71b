"""Raw and rendered prompts, to tokens."""

import re
from collections.abc import Callable
from itertools import takewhile
from operator import eq
from typing import Any

from stretto.chat.disguise import Disguise
from stretto.core.errors import ContextExceededError, RequestError
from stretto.core.text import well_formed
from stretto.engine.model import Model

_PLACEHOLDER = re.compile(r"\{(query|document)\}")
# Shorter texts are tokenized to find their length, since some tokenizers drop characters.
_QUICK_TO_TOKENIZE = 100_000


def as_batch(given: Any) -> list[Any]:
    """A list with no number at its top level holds several raw prompts; anything else is one."""
    batched = isinstance(given, list) and given and not any(isinstance(p, int) for p in given)
    return given if batched else [given]


class Prompts:
    def __init__(self, model: Model) -> None:
        self._model, self._tokenizer = model, model.tokenizer
        self._pair_template = model.file.get("tokenizer.chat_template.rerank", str, "")
        self._room = model.longest_prompt + 1
        fitting = self._room * self._tokenizer.longest_token - 1
        self._most_characters = max(fitting, _QUICK_TO_TOKENIZE)
        self.disguise = Disguise(self._tokenizer.control_tokens)

    def from_raw(self, prompt: Any) -> list[int]:
        """Text, token ids or a mix. Control tokens are parsed, and BOS goes before leading text."""
        return self._framed("prompt", prompt, self._tokenizer.with_bos)

    def to_embed(self, field: str, content: Any, limit: int | None = None) -> list[int]:
        """Like a raw prompt, but closed with EOS or SEP if the model wants that."""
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
        for part in content if isinstance(content, list) else [content]:
            if isinstance(part, str):
                tokens += self._tokenizer.encode(well_formed(part), parse_control=parse_control)
            elif type(part) is int:
                tokens.append(part)
            else:
                raise RequestError(field, "expected text, or a list of token ids and texts")
        return tokens

    def from_rendered(self, rendered: str) -> list[int]:
        """A template's output, in which the request's own texts are disguised."""
        self.check_length(len(rendered))
        return self._tokenizer.with_bos(self._encode(rendered))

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
        parts = content if isinstance(content, list) else [content]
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
