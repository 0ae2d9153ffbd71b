"""Names all that decides the bits of a sequence's state, so that saved state is never misused."""

import hashlib
import threading
from functools import cached_property
from pathlib import Path

from stretto.cache.tree import Scope
from stretto.core.batch import Traits
from stretto.core.version import VERSION
from stretto.engine.model import Model
from stretto.weights.digests import Stamp, file_digest, remembered_digest


class Identity:
    def __init__(self, model: Model, folder: Path | None) -> None:
        """With a folder to remember them in, the weights' digests are worked out at once."""
        self._file, self._folder, settings = model.file, folder, model.settings
        self._adapters = [adapter.stamps for adapter in model.wiring.source.adapters]
        drafter, draft_file = model.wiring.drafter, model.wiring.draft_file
        files = self._file, draft_file, model.encoder.file if model.encoder else None
        self._weights = [stamp for file in files if file for stamp in file.stamps]
        self._stamps = [stamp for each in (self._weights, *self._adapters) for stamp in each]
        self._setup = (
            VERSION,
            model.numerics,
            model.layout,
            drafter and drafter.type,
            (settings.cache_type_k, settings.cache_type_v, settings.rope, settings.overrides),
            model.paging,
        )
        self._digests: dict[Stamp, bytes] = {}
        self._lock, self._known = threading.Lock(), threading.Event()
        if all(remembered_digest(stamp, folder) for stamp in self._stamps):
            self.learn()
        elif folder:
            threading.Thread(target=self.learn, name="stretto-digest", daemon=True).start()

    def is_known(self, seconds: float) -> bool:
        """Whether, within that time, the other methods will answer at once."""
        return self._known.wait(seconds)

    def numerics(self, traits: Traits) -> bytes:
        self.learn()
        weights = [self._digests[stamp] for stamp in self._weights]
        adapters = [
            ([self._digests[stamp] for stamp in self._adapters[index]], float(scale), first)
            for index, scale, first in traits.adapters
        ]
        rest = traits.stretched, traits.second_segment, _digest(traits.steering)
        return _digest(repr((self._setup, weights, adapters, rest)).encode())

    def root(self, scope: Scope) -> bytes:
        return _digest(self.numerics(scope.traits) + scope.tenant.encode())

    @cached_property
    def vocabulary(self) -> bytes:
        return _digest("\0".join(self._file.get_list("tokenizer.ggml.tokens", str)).encode())

    def learn(self) -> None:
        """Hashes the weights, which is slow the first time."""
        with self._lock:
            if not self._known.is_set():
                self._digests = {stamp: file_digest(stamp, self._folder) for stamp in self._stamps}
                self._known.set()


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=16).digest()
