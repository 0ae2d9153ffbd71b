"""Texts to embed and documents to rank, as every way in asks for them."""

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import AliasChoices, Field

from stretto.backends.ops import Floats
from stretto.chat.options import LoraScales
from stretto.chat.service import Service
from stretto.core.errors import RequestError, StrettoError, UnsupportedError
from stretto.core.fields import Fields, Text
from stretto.engine.engine import Engine
from stretto.engine.messages import Embedded, EmbeddingRequest, Failed

MOST_TEXTS = 16384


class TextOptions(Fields):
    """What embedding and ranking share."""

    lora: LoraScales | None = None
    truncate_prompt_tokens: Annotated[int, Field(ge=-1)] = 0  # -1 is the context, and 0 is off

    def limit(self, service: Service) -> int | None:
        asked, context = self.truncate_prompt_tokens, service.model.context
        return context if asked < 0 else min(asked, context) or None


class EmbeddingOptions(TextOptions):
    embd_normalize: Annotated[int, Field(ge=-1, le=1000)] = 2
    dimensions: Annotated[int, Field(ge=1)] | None = None

    def requests(
        self, service: Service, texts: list[Any], tenant: str = ""
    ) -> list[EmbeddingRequest]:
        if service.model.pooling == "rank":
            raise UnsupportedError("this model is loaded as a reranker, and gives no embeddings")
        if (self.dimensions or 0) > (width := service.model.wiring.head.width):
            raise RequestError("dimensions", f"this model's vectors have {width}")
        _check_count("input", len(texts))
        requests = []
        for index, text in enumerate(texts):
            tokens = service.prompts.to_embed(field := f"input[{index}]", text, self.limit(service))
            traits = service.adapters.traits(tokens, self.lora)
            requests.append(EmbeddingRequest(tokens, tenant, traits))
            service.engine.check_embedding(requests[-1], field)
        return requests

    def finish(self, rows: Floats, pooling: str) -> Floats:
        """Cut to `dimensions`, and then normalized. Unpooled rows stay raw."""
        rows = rows[:, : self.dimensions]
        if pooling == "none" or self.embd_normalize < 0:
            return rows
        if not (peak := np.abs(rows).max()):
            return rows
        unit = rows.astype(np.float64) / peak  # so that no power overflows
        norm = np.linalg.norm(unit[0], self.embd_normalize) if self.embd_normalize else 1 / 32760
        return np.asarray(unit / norm, np.float32)


class Ranking(TextOptions):
    query: Text
    documents: Annotated[
        list[Text], Field(fail_fast=True, validation_alias=AliasChoices("documents", "texts"))
    ]

    def requests(self, service: Service, tenant: str = "") -> list[EmbeddingRequest]:
        if (pooling := service.model.pooling) != "rank":
            raise UnsupportedError(
                f"pooling is {pooling}; to rank, load a reranker with --reranking"
            )
        _check_count("documents", len(self.documents))
        requests = []
        for index, document in enumerate(self.documents):
            tokens, second = service.prompts.to_rank(self.query, document, self.limit(service))
            traits = service.adapters.traits(tokens, self.lora)
            if second < len(tokens):
                traits = traits._replace(second_segment=second)
            requests.append(EmbeddingRequest(tokens, tenant, traits))
            service.engine.check_embedding(requests[-1], f"documents[{index}]")
        return requests


class EmbeddingBatch:
    """The requests of one call. `on_done` runs on the engine's thread, after all or a failure."""

    def __init__(self, requests: Sequence[EmbeddingRequest], on_done: Callable[[], object]) -> None:
        self._requests, self._on_done = requests, on_done
        self._rows: dict[int, Floats] = {}
        self._error: StrettoError | None = None

    def start(self, engine: Engine, cleanup: ExitStack) -> None:
        """Whatever is unfinished at the clean-up is cancelled."""
        for index, request in enumerate(self._requests):
            cleanup.callback(engine.embed(request, partial(self._take, index), index))

    def results(self) -> list[Floats]:
        if self._error:
            raise self._error
        return [self._rows[index] for index in range(len(self._requests))]

    def _take(self, index: int, ending: Embedded | Failed) -> None:
        if isinstance(ending, Failed):
            self._error = ending.error
        else:
            self._rows[index] = ending.rows
        if self._error or len(self._rows) == len(self._requests):
            self._on_done()


def embed_and_wait(engine: Engine, requests: Sequence[EmbeddingRequest]) -> list[Floats]:
    done = threading.Event()
    batch = EmbeddingBatch(requests, done.set)
    with ExitStack() as cleanup:
        batch.start(engine, cleanup)
        if requests:
            done.wait()
    return batch.results()


def _check_count(field: str, count: int) -> None:
    if count > MOST_TEXTS:
        raise RequestError(field, f"a call may have at most {MOST_TEXTS} texts, not {count}")
