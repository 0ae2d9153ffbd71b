"""The other routes of a server that has voices and no model."""

from starlette.requests import Request
from starlette.responses import Response

from stretto.api import info
from stretto.api.wire import HttpError, json_response
from stretto.core.errors import UnsupportedError
from stretto.core.version import BUILD
from stretto.speaking.voice import Voices


def answer(voices: Voices, handler: object, request: Request) -> Response:
    """In place of the handler, which needs a model."""
    aliases = voices.serving.aliases or (voices.default.name,)
    entry = info.named(name := aliases[0], aliases, voices.serving.tags)
    match handler:
        case info.health:
            return json_response({"status": "ok"})
        case info.models:
            as_in_ollama = {"name": name, "model": name, "capabilities": ["speech"]}
            return json_response(info.listing([entry]) | {"models": [as_in_ollama]})
        case info.model if request.path_params["id"] in aliases:
            return json_response(entry)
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
