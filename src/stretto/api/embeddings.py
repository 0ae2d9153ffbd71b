"""Embeddings and reranking."""

import asyncio
import base64
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, Field
from starlette.types import Receive, Scope, Send

from stretto.api.call import Call
from stretto.api.exchange import hand_over, off_loop, unless_disconnected
from stretto.api.wire import Json, json_response
from stretto.backends.ops import Floats
from stretto.chat.embeddings import EmbeddingBatch, EmbeddingOptions, Ranking
from stretto.chat.prompts import as_batch
from stretto.chat.service import Service
from stretto.core.errors import RequestError, UnsupportedError
from stretto.engine.messages import EmbeddingRequest


@dataclass
class _Response:
    service: Service
    requests: list[EmbeddingRequest]
    report: Callable[[list[Floats]], Any]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        done = asyncio.Event()
        batch = EmbeddingBatch(
            self.requests, partial(hand_over, asyncio.get_running_loop(), done.set)
        )

        async def answer() -> None:
            await done.wait()
            response = await off_loop(lambda: json_response(self.report(batch.results())))
            await response(scope, receive, send)

        with ExitStack() as cleanup:
            await off_loop(partial(batch.start, self.service.engine, cleanup))
            await unless_disconnected(answer(), receive)


class _EmbeddingBody(EmbeddingOptions):
    input: Annotated[Any, Field(validation_alias=AliasChoices("input", "content"))]
    encoding_format: Literal["float", "base64"] = "float"


def _parse(call: Call) -> tuple[_EmbeddingBody, list[EmbeddingRequest]]:
    if not (service := call.service).serves_embeddings:
        raise UnsupportedError("this server does not serve embeddings; start it with --embeddings")
    body = _EmbeddingBody.parse(call.body)
    return body, body.requests(service, as_batch(body.input), call.tenant)


def native(call: Call) -> _Response:
    service, (body, requests) = call.service, _parse(call)

    def report(results: list[Floats]) -> list[Json]:
        finished = (body.finish(rows, service.model.pooling) for rows in results)
        return [{"index": at, "embedding": rows.tolist()} for at, rows in enumerate(finished)]

    return _Response(service, requests, report)


def openai(call: Call) -> _Response:
    service, (body, requests) = call.service, _parse(call)
    if (pooling := service.model.pooling) == "none":
        raise RequestError(
            None, "pooling is none, so a text has many vectors; use /embedding, or --pooling mean"
        )
    if "" in (texts := as_batch(body.input)):  # OpenAI's rule; natively, BOS or CLS is enough
        raise RequestError(f"input[{texts.index('')}]", "it is empty")

    def item(index: int, rows: Floats) -> Json:
        (vector,) = body.finish(rows, pooling).astype("<f4")
        packed = body.encoding_format == "base64"
        embedding = base64.b64encode(vector.tobytes()).decode() if packed else vector.tolist()
        return {"object": "embedding", "index": index, "embedding": embedding}

    def report(results: list[Floats]) -> Json:
        return _listing(service, requests) | {"data": [item(*each) for each in enumerate(results)]}

    return _Response(service, requests, report)


class _RerankBody(Ranking):
    top_n: Annotated[int, Field(ge=0)] | None = None
    return_text: bool = False


def rerank(call: Call) -> _Response:
    service, body = call.service, _RerankBody.parse(call.body)
    if not (requests := body.requests(service, call.tenant)):
        raise RequestError("documents", "there are none")

    def report(results: list[Floats]) -> Any:
        scores = enumerate(float(rows[0, 0]) for rows in results)
        best = sorted(scores, key=lambda scored: -scored[1])[: body.top_n]
        if "documents" in call.fields:
            ranked = [{"index": index, "relevance_score": score} for index, score in best]
            return _listing(service, requests) | {"results": ranked}
        return [  # the dialect of Text Embeddings Inference
            {
                "index": at,
                "score": score,
                **({"text": body.documents[at]} if body.return_text else {}),
            }
            for at, score in best
        ]

    return _Response(service, requests, report)


def _listing(service: Service, requests: list[EmbeddingRequest]) -> Json:
    tokens = sum(len(request.prompt) for request in requests)
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return {"object": "list", "model": service.name, "usage": usage}
