"""Loads a model, and sizes its page pool to the memory at hand."""

import logging
import math
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from stretto.backends.cpu import CpuBackend
from stretto.backends.ops import Backend
from stretto.core.batch import PAGE_TOKENS, Batch, Span, pages_for
from stretto.core.display import in_units, progress_bar
from stretto.core.errors import ModelError, RequestError
from stretto.core.machine import available_memory
from stretto.core.settings import EngineSettings
from stretto.models import build_network
from stretto.models.source import Source
from stretto.weights.model_file import ModelFile
from stretto.weights.tokenizer import Tokenizer

log = logging.getLogger(__name__)

_WORKING_MEMORY = 128 * 2**20  # activations, requests and replies
_SPARE_SHARE = 0.5  # idle prefixes may take this much of the memory that is left over


@dataclass(frozen=True)
class Model:
    file: ModelFile
    tokenizer: Tokenizer
    backend: Backend
    settings: EngineSettings
    context: int
    pages: int

    def check_tokens(self, field: str, tokens: Collection[int]) -> None:
        size = len(self.tokenizer)
        for token in (min(tokens), max(tokens)) if tokens else ():
            if not 0 <= token < size:
                raise RequestError(field, f"token {token} is not in the vocabulary of {size}")


def load_model(path: Path, settings: EngineSettings) -> Model:
    file = ModelFile.open(path)
    network = build_network(file, settings.context)
    available = available_memory()
    room = available - file.size - _WORKING_MEMORY
    if room <= 0:
        raise ModelError(
            f"{path.name} needs {in_units(file.size + _WORKING_MEMORY)} of memory and "
            f"{in_units(available)} is free; use a smaller quantization, or free some memory"
        )
    try:
        # Repacking mostly waits for fresh memory, and neither job holds the GIL for long.
        with ThreadPoolExecutor(1) as helper, progress_bar("loading", file.size) as progress:
            tokenizer = helper.submit(Tokenizer, file)
            backend = CpuBackend(network, settings, progress.update)
        context, pages = _size_pool(
            settings, Source(file).trained_context, backend.page_bytes, room
        )
        backend.allocate(pages)
        # One step finds broken weights now, and spares the first request its page faults.
        (trial,) = backend.run(Batch([Span([0], 0, [0], 1)]))
    except MemoryError:
        raise ModelError(
            f"the system refused the memory for {path.name}; "
            "lower -c and --cache-ram, or raise the limit (ulimit -v)"
        ) from None
    if not math.isfinite(trial.log_total):
        raise file.corrupt("some of its weights are not numbers")
    return Model(file, tokenizer.result(), backend, settings, context, pages)


def _size_pool(
    settings: EngineSettings, trained: int, page_bytes: int, room: int
) -> tuple[int, int]:
    """The context, and the pages: one full context, plus `cache_ram` if memory allows."""
    context, fitting = settings.context or trained, room // page_bytes
    if pages_for(context) > fitting:
        if settings.context or not fitting:
            raise ModelError(
                f"a context of {context} tokens needs {in_units(pages_for(context) * page_bytes)} "
                f"of memory and {in_units(room)} is left beside the weights; "
                f"use -c {max(fitting, 1) * PAGE_TOKENS} or less, or -ctk q8_0 -ctv q8_0"
            )
        context = max(int(fitting * (1 - _SPARE_SHARE)), 1) * PAGE_TOKENS
        log.warning("the context is %d, as the model's %d does not fit in memory", context, trained)
    elif context > trained:
        log.warning("the model was trained on %d tokens; past them it may write nonsense", trained)
    spare = int((fitting - pages_for(context)) * _SPARE_SHARE)
    if settings.cache_ram >= 0:
        spare = min(spare, settings.cache_ram * 2**20 // page_bytes)
    return context, pages_for(context) + spare
