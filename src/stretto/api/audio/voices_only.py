"""The other routes of a server that has voices and no model."""

from datetime import UTC, datetime

from starlette.requests import Request
from starlette.responses import Response

from stretto.api import info
from stretto.api.call import STARTED
from stretto.api.wire import HttpError, Json, json_response
from stretto.core.errors import UnsupportedError
from stretto.core.version import BUILD
from stretto.speaking.voice import Voices


def answer(voices: Voices, handler: object, request: Request) -> Response:
    """In place of the handler, which needs a model."""
    aliases = voices.serving.aliases or (voices.default.name,)
    name = aliases[0]
    match handler:
        case info.health:
            return json_response({"status": "ok"})
        case info.models:
            return json_response(_listing(name, _entry(voices, aliases)))
        case info.model if request.path_params["id"] in aliases:
            return json_response(_entry(voices, aliases))
        case info.model:
            raise HttpError(404, f"this server's model is {name!r}")
        case info.props:
            names = {"model_alias": name, "model_name": name, "voices": voices.names}
            facts = {"model_path": str(voices.default.path), "build_info": BUILD}
            return json_response(names | facts | {"total_slots": voices.parallel})
    raise UnsupportedError(
        f"{name} only speaks, at /v1/audio/speech; for this route, start the server with "
        "another model, and give the voice to --voice"
    )


def _listing(name: str, entry: Json) -> Json:
    return {
        "object": "list",
        "data": [entry],
        "models": [{"name": name, "model": name, "capabilities": ["speech"]}],
        "has_more": False,
        "first_id": name,
        "last_id": name,
    }


def _entry(voices: Voices, aliases: tuple[str, ...]) -> Json:
    return {
        "id": aliases[0],
        "object": "model",
        "type": "model",
        "display_name": aliases[0],
        "created": STARTED,
        "created_at": datetime.fromtimestamp(STARTED, UTC).isoformat(),
        "lifecycle": "active",
        "owned_by": "llamacpp",
        "aliases": list(aliases),
        "tags": list(voices.serving.tags),
    }
