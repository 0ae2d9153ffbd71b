"""Routes that list and change LoRA adapters and control vectors."""

import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field
from starlette.responses import Response

from stretto.api.call import Call
from stretto.api.wire import Json, json_response
from stretto.chat.adapters import Layer, Scale, VectorScale
from stretto.chat.options import LoraScales
from stretto.chat.service import Service
from stretto.core.errors import ModelError, RequestError
from stretto.core.fields import Fields, Text


def loras(call: Call) -> Response:
    service, adapters, listed = call.service, call.service.adapters, []
    for index, (lora, scale) in enumerate(zip(adapters.loras, adapters.scales, strict=True)):
        entry = {"id": index, "path": lora.name, "scale": scale}
        entry |= {"task_name": lora.task_name, "prompt_prefix": lora.prompt_prefix}
        if lora.invocation:
            entry["alora_invocation_string"] = service.model.tokenizer.decode(lora.invocation)
            entry["alora_invocation_tokens"] = lora.invocation
        listed.append(entry)
    return json_response(listed)


class _LoraBody(Fields):
    body: LoraScales


def scale_loras(call: Call) -> Response:
    call.service.adapters.scale_loras(_LoraBody.parse({"body": call.body}).body)
    return json_response({"success": True})


def vectors(call: Call) -> Response:
    return json_response(
        [
            {"id": index, "path": str(vector.path), "scale": vector.scale}
            | {"layer_start": vector.first, "layer_end": vector.last, "applied": vector.scale != 0}
            for index, vector in enumerate(call.service.adapters.vectors)
        ]
    )


def _reporting_success(
    change: Callable[[Service, Any], Json | None],
) -> Callable[[Call], Response]:
    """These routes have an error body of their own."""

    @wraps(change)
    def handler(call: Call) -> Response:
        try:
            return json_response({"success": True, **(change(call.service, call.body) or {})})
        except (RequestError, ModelError) as error:
            return json_response({"success": False, "error": str(error)}, 400)

    return handler


class _LoadBody(Fields):
    path: Annotated[Text, Field(pattern=r"^[^\x00]+$", max_length=4096)]
    scale: Scale = 1
    layer_start: Layer | None = None
    layer_end: Layer | None = None


@_reporting_success
def load_vector(service: Service, given: Any) -> Json:
    body = _LoadBody.parse(given)
    path = _permitted(service, body.path)
    return {"id": service.adapters.load_vector(path, body.scale, body.layer_start, body.layer_end)}


class _UnloadBody(Fields):
    id: int


@_reporting_success
def unload_vector(service: Service, given: Any) -> None:
    service.adapters.unload_vector(_UnloadBody.parse(given).id)


class _ApplyBody(Fields):
    body: Annotated[list[VectorScale], Field(fail_fast=True)]


@_reporting_success
def apply_vectors(service: Service, given: Any) -> None:
    service.adapters.scale_vectors(_ApplyBody.parse({"body": given}).body)


def _permitted(service: Service, name: str) -> Path:
    """A file that a flag has named, or one that is inside the folder once links are followed."""
    if any(name == named for named, _ in service.model.settings.control_vectors):
        return Path(name)
    if service.serving.vector_folder is None:
        raise RequestError("path", "to load files, start the server with --control-vector-dir")
    path = Path(os.path.realpath(service.serving.vector_folder / name))
    if not path.is_relative_to(service.serving.vector_folder.resolve()):
        raise RequestError("path", "it is outside the folder of --control-vector-dir")
    return path
