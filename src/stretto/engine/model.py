"""A loaded model, and loading one with as large a pool as the memory at hand allows."""

import logging
import math
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stretto.backends.cpu.backend import layout_of
from stretto.backends.ops import Backend
from stretto.cache.page_file import PageFile
from stretto.core.batch import Batch, Capacity, Layout, Span, Traits, pages_for
from stretto.core.drafting import DraftOptions, DraftSettings
from stretto.core.errors import ModelError, RequestError
from stretto.core.progress import progress_bar
from stretto.core.settings import EngineSettings
from stretto.engine.capacity import fit
from stretto.engine.grouping import Grouping
from stretto.engine.loading.drafter import with_drafter
from stretto.engine.loading.experts import Experts
from stretto.engine.loading.hardware import Built, OnCpu, OnGpu
from stretto.engine.loading.overrides import overridden
from stretto.engine.loading.whisper import settings_for_windows
from stretto.engine.lossy.residence import fit_in_file, paging_for
from stretto.engine.lossy.view import LONGEST_QUESTION, Paging
from stretto.engine.pooling import chosen_pooling
from stretto.models import Wiring, build_network
from stretto.models.blocks.rope import short_context
from stretto.models.lora import Adapter
from stretto.models.source import Source
from stretto.weights.locate import locate, locate_adapter
from stretto.weights.model_file import ModelFile
from stretto.weights.tokenizer import Tokenizer

if TYPE_CHECKING:
    from stretto.models.encoders import Encoder

log = logging.getLogger(__name__)

_LONGEST_CUT_PROMPT = 2**21  # tokens, of one that a context shift or compression shortens
_SCORER_CONTEXT = 2048


@dataclass(frozen=True)
class Model:
    file: ModelFile
    wiring: Wiring
    tokenizer: Tokenizer
    backend: Built
    settings: EngineSettings
    layout: Layout
    capacity: Capacity
    context: int  # tokens in one sequence
    short_context: int  # the longest sequence that LongRoPE does not stretch
    pooling: str
    numerics: bytes = b""  # tells apart back ends whose bits differ
    encoder: "Encoder | None" = None
    experts: Experts | None = None  # if only some are in memory
    paging: Paging | None = None
    page_file: PageFile | None = None
    scorer: "Model | None" = None  # a small one, for compression and for paging by it

    @property
    def grouping(self) -> Grouping | None:
        """Self-extend, if it is on."""
        factor, width = self.settings.group_factor, self.settings.group_width
        return Grouping(factor, width) if factor > 1 and self._is_movable else None

    @property
    def can_shift(self) -> bool:
        """Whether context shift and cache reuse are possible."""
        return self._is_movable and not self.grouping

    @property
    def _is_movable(self) -> bool:
        # A cut might fall within an image, and a move would need every page.
        return self.layout.movable and not (self.encoder or self.paging)

    @property
    def shifts_context(self) -> bool:
        return self.settings.context_shift and self.can_shift

    @property
    def longest_prompt(self) -> int:
        """The longest that a request may bring, before compression."""
        if self.settings.prefill_compression == "off":
            return self.longest_read
        shrinking = int(self.context / max(self.settings.prefill_keep_ratio, 1e-6))
        return max(self.longest_read, min(shrinking, _LONGEST_CUT_PROMPT))

    @property
    def longest_read(self) -> int:
        """The longest prompt after compression."""
        return max(_LONGEST_CUT_PROMPT, self.context) if self.shifts_context else self.context - 1

    def weights_read(self, rows: float) -> float:
        """The bytes that a step of so many rows reads; of experts, only those that it chooses."""
        source, tensors = self.wiring.source, self.file.tensors
        unchosen = 1 - source.amount("expert_used_count") / max(source.amount("expert_count"), 1)
        tables = {"per_layer_token_embd.weight"}  # of which only single rows are looked up
        if "output.weight" in tensors:  # or else the embeddings are the head too
            tables.add("token_embd.weight")
        return sum(
            tensor.size * (1 - unchosen**rows if "_exps." in name else 1)
            for name, tensor in tensors.items()
            if name not in tables
        )

    def check_tokens(self, field: str, tokens: Collection[int]) -> None:
        size = len(self.tokenizer)
        for token in (min(tokens), max(tokens)) if tokens else ():
            if not 0 <= token < size:
                raise RequestError(field, f"token {token} is not in the vocabulary of {size}")


def open_network(path: Path, settings: EngineSettings) -> Wiring:
    """The model with its adapters, all checked. No weights are read."""
    return _wired(overridden(ModelFile.open(path), settings), settings)


def _wired(file: ModelFile, settings: EngineSettings) -> Wiring:
    adapters = [Adapter(locate_adapter(name, file), file, name) for name, _ in settings.lora]
    return with_drafter(build_network(file, settings.context, adapters), settings.draft)


def load_model(path: Path, settings: EngineSettings) -> Model:
    wiring = open_network(path, settings)
    if wiring.encoder:  # Whisper
        layout, context = layout_of(wiring, settings), wiring.source.trained_context
        settings = settings_for_windows(settings, layout, context)
        wiring = _wired(wiring.source.file, settings)
    source, file = wiring.source, wiring.source.file
    pooling = chosen_pooling(wiring, settings.pooling)
    projector = _open_projector(settings, source)
    encoder, scorer = projector or wiring.encoder, _open_scorer(settings)

    is_on_cpu, size = (
        settings.device == "cpu",
        wiring.size + (projector.file.size if projector else 0),
    )
    others = wiring.listener.stream_bytes * settings.parallel if wiring.listener else 0
    others += scorer.path.stat().st_size if scorer and is_on_cpu else 0
    hardware = (OnCpu if is_on_cpu else OnGpu)(wiring, settings, size, others)
    try:
        backend, tokenizer = _build_together(wiring, encoder, hardware, settings, size)
        room = hardware.room()
        paging = paging_for(backend.layout, settings, source.context, room)
        context, capacity, page_file = _allocate(backend, settings, paging, source.context, room)
        first = wiring.encoder.positions if wiring.encoder else 0
        is_finite = _trial_step(backend, backend.layout, first)
    except MemoryError:
        problem = f"the system refused the memory for {path.name}"
        raise ModelError(f"{problem}; {hardware.refusal}") from None
    if not is_finite:
        raise file.corrupt("some of its weights are not numbers")
    if experts := hardware.experts:
        experts.start_counting(backend.choices)
    if context > (trained := source.trained_context) * settings.group_factor:
        log.warning("the model was trained on %d tokens; past them it may write nonsense", trained)
    elif settings.context > context:
        log.warning("the context is %d, as the model has no further positions", context)
    return Model(
        file=file,
        wiring=wiring,
        tokenizer=tokenizer,
        backend=backend,
        settings=settings,
        layout=backend.layout,
        capacity=capacity,
        context=context,
        short_context=short_context(source),
        pooling=pooling,
        numerics=backend.numerics(),
        encoder=encoder,
        experts=experts,
        paging=paging,
        page_file=page_file,
        scorer=load_model(*scorer) if scorer else None,
    )


class _Unloaded(NamedTuple):
    path: Path
    settings: EngineSettings


def _open_projector(settings: EngineSettings, source: Source) -> "Encoder | None":
    if not settings.projector:
        return None
    from stretto.models.encoders import Encoders  # most launches need none

    return Encoders(ModelFile.open(Path(settings.projector)), source)


def _open_scorer(settings: EngineSettings) -> _Unloaded | None:
    """Checked before the large model's weights are read."""
    if not settings.needs_scorer:
        if settings.prefill_drafter:
            log.warning("--prefill-drafter is not used without --prefill-compression")
        return None
    path = locate(settings.prefill_drafter)
    own = EngineSettings(
        parallel=1,
        threads=settings.threads,
        batch=LONGEST_QUESTION,
        cache_ram=settings.cache_ram // 4,
        draft=DraftSettings(DraftOptions(stages=())),
    )
    wiring = open_network(path, own)
    layout, context = layout_of(wiring, own), min(wiring.source.context, _SCORER_CONTEXT)
    if not (layout.causal and layout.page_bytes and context >= LONGEST_QUESTION):
        raise ModelError(
            f"--prefill-drafter: {path.name} cannot score text; "
            "use a small language model that has layers of full attention"
        )
    return _Unloaded(path, replace(own, context=context))


def _allocate(
    backend: Built, settings: EngineSettings, paging: Paging | None, context: int, room: int
) -> tuple[int, Capacity, PageFile | None]:
    """The pool, in memory or in a file; and the context, which may have had to shrink."""
    may_use_file = settings.cache_disk and settings.device == "cpu"
    if not (paging and may_use_file and paging.tokens < context):
        context, capacity = fit(backend.layout, settings, context, room)
        backend.allocate(capacity)
        return context, capacity, None
    context, capacity, file = fit_in_file(backend.layout, settings, context, room)
    backend.allocate(capacity, file.memory)
    backend.stores = backend.stores and backend.stores._replace(pages=file.lend)
    return context, capacity, file


def _build_together(
    wiring: Wiring,
    encoder: "Encoder | None",
    hardware: OnCpu | OnGpu,
    settings: EngineSettings,
    size: int,
) -> tuple[Built, Tokenizer]:
    """Repacking mostly waits for fresh memory, and neither job holds the GIL for long."""
    with ThreadPoolExecutor(1) as helper, progress_bar("loading", size) as progress:
        building = helper.submit(Tokenizer, wiring.source.file)
        try:
            backend = hardware.build(progress.update)
            if encoder:
                encoder.load(backend.stage)
            if wiring.listener:
                wiring.listener.load(backend.stage, settings.parallel)
            return backend, building.result()
        finally:
            del building  # its error refers to this frame, and the cycle would keep the weights


def _trial_step(backend: Backend, layout: Layout, position: int) -> bool:
    """Finds broken weights now, and spares the first request its page faults."""
    pages, traits = list(range(pages_for(position + 1))), Traits(embeds=not layout.causal)
    span = Span([0], position, pages, 1, [0], new_state=0, traits=traits, lag=position)
    totals = [row.log_total for row in backend.run(Batch([span]))]
    return all(map(math.isfinite, totals)) and bool(np.isfinite(backend.hidden(0, 1)).all())
