"""Routes that translate between text, messages and tokens."""

from typing import Annotated, Any

from pydantic import Field
from starlette.responses import Response

from stretto.api.call import Call
from stretto.api.conversing import ChatBody
from stretto.api.wire import json_response
from stretto.core.fields import Fields


class _TokenizeBody(Fields):
    content: Any = ""
    add_special: bool = False
    parse_special: bool = True
    with_pieces: bool = False


def tokenize(call: Call) -> Response:
    body, tokenizer = _TokenizeBody.parse(call.body), call.service.model.tokenizer
    tokens = call.service.prompts.tokenize(
        "content", body.content, parse_control=body.parse_special
    )
    call.service.model.check_tokens("content", tokens)
    if body.add_special:
        tokens = tokenizer.with_special(tokens)
    if not body.with_pieces:
        return json_response({"tokens": tokens})
    pieces = [{"id": token, "piece": _text_or_bytes(tokenizer.piece(token))} for token in tokens]
    return json_response({"tokens": pieces})


def _text_or_bytes(piece: bytes) -> str | list[int]:
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return list(piece)


class _DetokenizeBody(Fields):
    tokens: Annotated[list[int], Field(fail_fast=True)] = Field(default_factory=list)


def detokenize(call: Call) -> Response:
    tokens = _DetokenizeBody.parse(call.body).tokens
    call.service.model.check_tokens("tokens", tokens)
    return json_response({"content": call.service.model.tokenizer.decode(tokens, keep_prefix=True)})


def apply_template(call: Call) -> Response:
    return json_response({"prompt": ChatBody.parse(call.body).turn(call).text})
