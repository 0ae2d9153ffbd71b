"""/v1/responses and the routes below it."""

from starlette.responses import Response

from stretto.api.call import Call
from stretto.api.generation import GenerationResponse
from stretto.api.responses.events import Responses
from stretto.api.responses.listing import page_of_inputs
from stretto.api.responses.request import Translation
from stretto.api.responses.store import Stored
from stretto.api.wire import HttpError, json_response


def create(call: Call) -> GenerationResponse:
    translation = Translation(call)
    turn, requests = translation.chat.prepare(call)
    dialect = Responses(call, translation, turn, requests[0])
    return GenerationResponse(call.service.engine, translation.chat, requests, dialect)


def count_tokens(call: Call) -> Response:
    count = Translation(call).chat.count(call)
    return json_response({"object": "response.input_tokens", "input_tokens": count})


def retrieve(call: Call) -> Response:
    return json_response(_stored(call).response)


def input_items(call: Call) -> Response:
    return json_response(page_of_inputs(_stored(call), call.parameters))


def delete(call: Call) -> Response:
    if call.memory.responses.remove(call.tenant, id_ := call.parameters["id"]):
        return json_response({"id": id_, "object": "response.deleted", "deleted": True})
    raise HttpError(404, "no such response is stored")


def _stored(call: Call) -> Stored:
    if stored := call.memory.responses.get(call.tenant, call.parameters["id"]):
        return stored
    raise HttpError(404, "no such response is stored")
