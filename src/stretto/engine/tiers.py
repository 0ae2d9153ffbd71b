"""Sets up where a model's prefixes are kept: the pool, and the disk tier behind it."""

from collections.abc import Callable
from functools import partial

from stretto.cache.disk.tier import DiskTier, Pace
from stretto.cache.disk.writer import Labels
from stretto.cache.lease import Lease
from stretto.cache.pool import Pool
from stretto.core.folders import cache_folder
from stretto.engine.capacity import idle_limit
from stretto.engine.identity import Identity
from stretto.engine.media import as_text
from stretto.engine.messages import Usage
from stretto.engine.model import Model
from stretto.engine.sequence import Sequence

_SECONDS_PER_PARAMETER = 1e-11  # and token, on a slow machine; soon replaced by measurement
# Weights that have never been hashed have nothing on disk, unless they are a copy.
_DIGEST_PATIENCE = 0.1


class Tiers:
    def __init__(self, model: Model, wake: Callable[[], object] = lambda: None) -> None:
        """`wake` is called from another thread when `settle` has more to do."""
        layout, settings, stores = model.layout, model.settings, model.backend.stores
        idle = idle_limit(layout, settings)
        if idle and model.page_file:  # idle pages then cost no memory
            idle = idle._replace(pages=model.capacity.pages)
        self.pool = Pool(model.capacity, layout.window, idle)
        is_on = settings.cache_disk and layout.causal and not model.grouping
        folder = cache_folder(settings.cache_dir) if is_on and stores else None
        self.identity = Identity(model, folder)
        self.disk: DiskTier | None = None
        self.is_hurried = False  # the process may be killed soon
        if folder and stores:
            self.disk = DiskTier(
                folder,
                settings.cache_disk * 2**20 if settings.cache_disk > 0 else None,
                root_of=self.identity.root,
                layout=layout,
                stores=stores,
                labels=Labels(
                    model.file.path.name, partial(as_text, decode=model.tokenizer.decode)
                ),
                pace=Pace(model.file.parameters * _SECONDS_PER_PARAMETER),
                most_behind=model.capacity.pages // 2,
            )
            self.disk.writer.on_caught_up = wake

    def look_up(self, sequence: Sequence) -> None:
        """Any thread may call it, before the sequence is scheduled."""
        if self.disk and (scope := sequence.scope) and self.identity.is_known(_DIGEST_PATIENCE):
            sequence.source = self.disk.find(sequence.reusable, scope)

    def keep(self, sequence: Sequence, lease: Lease) -> None:
        if self.disk and lease.path and (scope := sequence.scope) and not scope.lossy:
            self.disk.keep(scope, lease.path)

    def note_prompt(self, usage: Usage) -> None:
        if self.disk:
            computed = usage.prompt_tokens - usage.cached_tokens
            self.disk.pace.note_computing(computed, usage.prompt_seconds)

    def settle(self, *, busy: bool) -> None:
        """Before a step and before a rest: brings what is idle within its limit."""
        is_within = self.pool.trim()
        if self.disk:
            self.disk.writer.give_way(busy and is_within and not self.is_hurried)

    def close(self) -> None:
        if self.disk:
            self.disk.close()
