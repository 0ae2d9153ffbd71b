"""The ASGI app that callers reach. It reads just enough of a request to say where it belongs."""

import asyncio
import re
from contextlib import suppress
from typing import Any

from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from stretto.api.errors import error_response
from stretto.api.exchange import off_loop
from stretto.api.wire import (
    LARGEST_BODY_WITH_MEDIA,
    HttpError,
    decode_json,
    json_response,
    read_body,
)
from stretto.cluster.metrics import merged
from stretto.cluster.owners import Owners, stems_in
from stretto.cluster.prefixes import Chain, chain_of
from stretto.cluster.relay import MONITOR_PATIENCE, NONE_IS_UP, Relay
from stretto.cluster.wish import REPLICA_HEADER, Wish, portable
from stretto.core.errors import StrettoError, UnavailableError

# Sent to any replica, these would leave the replicas different, and the caller unaware of it.
_CHANGES_ONE = re.compile(r"/(slots/.*|lora-adapters|control-vectors/.*|(delete|rename)_prompt)")
# Two readings of these make sense only if they come from the same replica.
_TELLS_OF_ONE = re.compile(r"/(status|slots|slots/list|list|lora-adapters|control-vectors)")
_NAMES_ITS_REPLY = re.compile(r"(/v1)?/(responses|chat/completions)")
_FILLS_NO_CACHE = re.compile(r".*(tokens|tokenize|apply-template)")


class Front:
    """It belongs behind a `Guard`. Every route answers 503 until `replicas` is set."""

    def __init__(self, replicas: DeploymentHandle[Any] | None = None) -> None:
        self.replicas, self._owners = replicas, Owners()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if self.replicas is None:
                raise UnavailableError("Loading model")
            named = Headers(scope=scope).get(REPLICA_HEADER, "")
            match scope.get("method"), scope["path"], named:
                case "GET", "/replicas", _:
                    return await (await _list(self.replicas))(scope, receive, send)
                case "GET", "/metrics", "":
                    return await (await _metrics(self.replicas, scope))(scope, receive, send)
            wish, first = await self._read(scope, receive, named)
        except ClientDisconnect:
            return None
        except StrettoError as error:
            return await error_response(error)(scope, receive, send)
        watch = self._owners.note if _NAMES_ITS_REPLY.fullmatch(scope["path"]) else None
        return await Relay(self.replicas, scope, receive, send, watch).run(wish, first)

    async def _read(self, scope: Scope, receive: Receive, named: str) -> tuple[Wish, Message]:
        if scope["type"] == "websocket":
            return Wish(replica=named), await receive()
        if scope["method"] == "POST" and _CHANGES_ONE.fullmatch(scope["path"]) and not named:
            problem = f"this changes only one replica; name it in the header {REPLICA_HEADER}"
            raise HttpError(400, f"{problem}, with an id from /replicas")
        body = await read_body(Request(scope, receive), LARGEST_BODY_WITH_MEDIA)
        chain, stems = await off_loop(lambda: _clues(scope, body))
        wish = Wish(
            chain, named or self._owners.of(stems), bool(_TELLS_OF_ONE.fullmatch(scope["path"]))
        )
        return wish, {"type": "http.request", "body": body}


def _clues(scope: Scope, body: bytes) -> tuple[Chain, list[str]]:
    fields: Any = None
    with suppress(StrettoError):  # a form, or a mistake that the replica will explain
        encoding = Headers(scope=scope).get("content-encoding", "")
        fields = decode_json(body, encoding, LARGEST_BODY_WITH_MEDIA)
    fields = fields if isinstance(fields, dict) else {}
    chain = {} if _FILLS_NO_CACHE.fullmatch(scope["path"]) else chain_of(fields, scope["tenant"])
    return chain, stems_in(scope["path"], fields)


async def _list(replicas: DeploymentHandle[Any]) -> Response:
    answers = await _ask_all(replicas, "describe")
    return json_response(sorted(answers, key=lambda each: each["id"]))


async def _metrics(replicas: DeploymentHandle[Any], scope: Scope) -> Response:
    reports = {}
    for name, (opening, body) in await _ask_all(replicas, "fetch", portable(scope)):
        if opening["status"] != 200:
            return Response(body["body"], opening["status"], media_type="application/json")
        reports[name] = body["body"].decode()
    if not reports:
        raise UnavailableError(NONE_IS_UP)
    return Response(merged(reports), headers={"content-type": "text/plain; version=0.0.4"})


async def _ask_all(replicas: DeploymentHandle[Any], method: str, *arguments: Any) -> list[Any]:
    """The answers of those that give one. Ray's public way gives none if one replica hangs."""
    try:
        async with asyncio.timeout(MONITOR_PATIENCE):
            asked: Any = replicas.broadcast(method, Wish(), *arguments)
            calls = await asked._fetch_replica_results_async()
    except (RayError, RayServeException, TimeoutError):
        return []
    waits = (asyncio.wait_for(call.get_async(), MONITOR_PATIENCE) for call in calls)
    answers = await asyncio.gather(*waits, return_exceptions=True)
    return [each for each in answers if not isinstance(each, BaseException)]
