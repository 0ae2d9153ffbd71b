"""Routes that describe the model, and that translate between its text and its tokens."""

import math
import time
from typing import Annotated, Any

from pydantic import Field
from starlette.responses import Response

from stretto.api.reports import generation_settings
from stretto.api.wire import json_response
from stretto.chat.options import RANDOM_SEED
from stretto.chat.service import Service
from stretto.core.errors import UnavailableError
from stretto.core.fields import Fields
from stretto.core.version import BUILD
from stretto.engine.messages import Request

_STARTED = int(time.time())


def health(service: Service) -> Response:
    if not service.engine.is_open:
        raise UnavailableError("the engine has stopped")
    return json_response({"status": "ok"})


def models(service: Service) -> Response:
    file, name = service.model.file, service.name
    source = service.model.wiring.source
    meta = {
        "vocab_type": service.model.tokenizer.vocab_type,
        "n_vocab": source.vocabulary,
        "n_ctx": service.model.context,
        "n_ctx_train": source.trained_context,
        "n_embd": source.width,
        "n_params": sum(math.prod(tensor.shape) for tensor in file.tensors.values()),
        "size": file.size,
        "ftype": file.quantization,
    }
    abilities = ["completion"] if service.model.layout.causal else []
    if service.serves_embeddings:
        abilities.append("rerank" if service.model.pooling == "rank" else "embedding")
    entry = {"id": name, "object": "model", "created": _STARTED, "owned_by": "stretto"}
    details = {"format": "gguf", "family": source.family, "quantization_level": meta["ftype"]}
    return json_response(
        {
            "object": "list",
            "data": [entry | {"aliases": [name], "tags": [], "meta": meta}],
            "models": [
                {"name": name, "model": name, "capabilities": abilities, "details": details}
            ],
        }
    )


def props(service: Service) -> Response:
    model, template = service.model, service.prompts.template
    params = generation_settings(Request([], service.defaults)) | {"seed": RANDOM_SEED}
    return json_response(
        {
            "default_generation_settings": {"params": params, "n_ctx": model.context},
            "n_ctx": model.context,
            "total_slots": model.settings.parallel,
            "model_alias": service.name,
            "model_name": service.name,
            "model_path": str(model.file.path),
            "modalities": {"vision": False, "audio": False, "video": False},
            "chat_template": template.source,
            "bos_token": template.bos_token,
            "eos_token": template.eos_token,
            "build_info": BUILD,
            "is_sleeping": False,
        }
    )


class _TokenizeBody(Fields):
    content: Any = ""
    add_special: bool = False
    parse_special: bool = True
    with_pieces: bool = False


def tokenize(service: Service, given: Any, tenant: str) -> Response:
    body, tokenizer = _TokenizeBody.parse(given), service.model.tokenizer
    tokens = service.prompts.tokenize("content", body.content, parse_control=body.parse_special)
    service.model.check_tokens("content", tokens)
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


def detokenize(service: Service, given: Any, tenant: str) -> Response:
    tokens = _DetokenizeBody.parse(given).tokens
    service.model.check_tokens("tokens", tokens)
    return json_response({"content": service.model.tokenizer.decode(tokens, keep_prefix=True)})
