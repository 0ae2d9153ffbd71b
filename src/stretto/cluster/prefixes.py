"""A request's prompt as a chain of keys, without a template or a tokenizer."""

from collections.abc import Iterator
from typing import Any

import xxhash

from stretto.api.billing import BILLING

# The fields of all dialects, in the order in which templates print them
_PROMPT = (
    *("tools", "system", "instructions", "messages", "input"),
    *("input_extra", "input_prefix", "prompt", "query"),
)
# Clients move cache marks from turn to turn, and write a message as a text or as a list of parts.
_UNPRINTED = "cache_control", "type"
_LEAST_BLOCK = 128  # bytes; about a page of the cache
_GROWTH = 64  # a block is this share of what came before it, so that any prompt has few keys

Chain = dict[int, int]  # the key of each prefix, with its length


def chain_of(body: dict[str, Any], tenant: str) -> Chain:
    """Two prompts share a key as far as they share their text. API keys share none."""
    if body.get("cache_prompt") is False:
        return {}
    pieces = (piece for field in _PROMPT for piece in _texts(body.get(field)))
    text = memoryview("\0".join(filter(None, pieces)).encode(errors="replace"))
    digest, chain, start = xxhash.xxh3_64(tenant.encode()), {}, 0
    while (end := start + max(_LEAST_BLOCK, start // _GROWTH)) <= len(text):
        digest.update(text[start:end])
        chain[digest.intdigest()] = start = end
    return chain


def _texts(value: Any) -> Iterator[str]:
    match value:
        case str():
            yield BILLING.sub("", value)
        case int():  # a token
            yield str(value)
        case list():
            for item in value:
                yield from _texts(item)
        case dict():
            for key in sorted(value.keys() - _UNPRINTED):
                yield from _texts(value[key])
