"""Fits a mixture of experts into less memory than it has weights."""

import logging
import math
import re
import time
from collections import defaultdict
from collections.abc import Callable
from itertools import repeat
from operator import sub

from stretto.core.display import in_units
from stretto.core.errors import ModelError
from stretto.core.folders import cache_folder
from stretto.core.placement import Choices, Shelf
from stretto.core.settings import EngineSettings
from stretto.engine.loading.expert_placement import least_budget, place
from stretto.engine.loading.expert_profile import Counts, Profile
from stretto.models.source import Source

log = logging.getLogger(__name__)

_EXPERTS = re.compile(r"blk\.([0-9]{1,9})\.ffn_\w+_exps\.weight")
_FULLEST = 0.95  # of the free memory; weights beyond it leave no room for a context
_USUAL_SHARE = 0.7  # the rest is for contexts, and for the file cache that cold experts come from
_SAVING_PAUSE = 60  # seconds


class Experts:
    def __init__(self, source: Source, settings: EngineSettings, size: int, room: int) -> None:
        """`size` is that of all weights, and `room` the memory that is free for them."""
        file, count = source.file, source.count("expert_count")
        names = _expert_tensors(source)
        sizes = {
            b: sum(file.tensors[name].size for name in own) // count for b, own in names.items()
        }
        used, others = source.count("expert_used_count"), size - count * sum(sizes.values())
        least = others + least_budget(sizes, used)
        budget = int(settings.spark_memory * 2**30) or max(int(room * _USUAL_SHARE), least)
        if budget < least:
            raise ModelError(
                f"--spark-memory {settings.spark_memory:g} is too little for {file.path.name}; "
                f"the least that will do is {math.ceil(least / 2**30 * 100) / 100:g}"
            )
        self._profile = Profile(cache_folder(settings.cache_dir), file, list(names), count)
        chosen = place(sizes, self._profile.read(), used, budget - others)
        self.placement = {block: Shelf(frozenset(names[block]), *chosen[block]) for block in names}
        slots = {block: len(hot) + spare for block, (hot, spare) in chosen.items()}
        self.size = others + sum(slots[block] * sizes[block] for block in slots)
        self.summary = f"{sum(slots.values())} of {count * len(slots)} experts"
        self.choices: Callable[[], Choices] = lambda: Choices({}, 0)
        self._saved: Counts = {}
        self._due = 0.0

    def save(self, *, at_once: bool = False) -> None:
        """Adds the latest choices to the profile. A failure costs only speed, in a later run."""
        if not at_once and time.monotonic() < self._due:
            return
        now, before = self.choices().counts, self._saved
        if now == before:
            return
        self._saved, self._due = now, time.monotonic() + _SAVING_PAUSE
        more = {block: [*map(sub, own, before.get(block, repeat(0)))] for block, own in now.items()}
        try:
            self._profile.add(more)
        except OSError as error:
            log.warning(
                "cannot keep the experts' profile %s: %s", self._profile.path, error.strerror
            )
            self._due = math.inf

    def start_counting(self, choices: Callable[[], Choices]) -> None:
        self.choices, self._saved = choices, choices().counts


def placed_experts(
    source: Source, settings: EngineSettings, size: int, room: int
) -> Experts | None:
    is_asked = bool(settings.spark or settings.spark_memory) and settings.spark is not False
    is_needed = settings.spark is None and size > room * _FULLEST
    if not (is_asked or is_needed):
        return None
    if not _expert_tensors(source):
        if is_asked:
            log.warning("--spark is ignored: the model has no experts")
        return None
    experts = Experts(source, settings, size, room)
    if experts.size < room:
        log.log(
            logging.INFO if is_asked else logging.WARNING,
            "%s%s stay in memory; the weights take %s of their %s",
            "" if is_asked else "the model does not fit, so only ",
            experts.summary,
            in_units(experts.size),
            in_units(size),
        )
    return experts


def _expert_tensors(source: Source) -> dict[int, list[str]]:
    names = defaultdict(list)
    for name in source.file.tensors:
        if (found := _EXPERTS.fullmatch(name)) and int(found[1]) in source.blocks:
            names[int(found[1])].append(name)
    return dict(names)
