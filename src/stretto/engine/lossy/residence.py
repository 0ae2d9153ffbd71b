"""How many tokens stay resident under context paging, and where the others wait."""

import logging
import shutil

from stretto.cache.page_file import PageFile
from stretto.core.batch import PAGE_TOKENS, Capacity, Layout, pages_for
from stretto.core.display import in_units
from stretto.core.errors import ModelError
from stretto.core.folders import cache_folder
from stretto.core.settings import LEAST_RESIDENT, EngineSettings
from stretto.engine.capacity import fit
from stretto.engine.lossy.view import Paging

log = logging.getLogger(__name__)

_GRAIN = 256  # tokens
_MOST_AUTOMATIC = 16_384


def paging_for(layout: Layout, settings: EngineSettings, context: int, room: int) -> Paging | None:
    if not (tokens := settings.kvflash):
        return None
    if not (layout.causal and layout.page_bytes):
        log.warning("--kvflash is off: what this model keeps does not grow with the context")
        return None
    if tokens < 0:
        fitting = room // 2 // settings.parallel // layout.page_bytes * PAGE_TOKENS
        # A power of two is likely to be the same after a restart, which the disk tier needs.
        tokens = max(min(2 ** fitting.bit_length() // 2, _MOST_AUTOMATIC, context), LEAST_RESIDENT)
    return Paging(-(-tokens // _GRAIN) * _GRAIN, settings.kvflash_policy, settings.kvflash_tau)


def fit_in_file(
    layout: Layout, settings: EngineSettings, context: int, room: int
) -> tuple[int, Capacity, PageFile]:
    """Like `fit`, but the pages take at most half of the cache folder's free space."""
    folder, page_bytes = cache_folder(settings.cache_dir), layout.page_bytes
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        fitting = shutil.disk_usage(folder).free // 2 // page_bytes
        if fitting < pages_for(context):
            if settings.context or not fitting:
                needed = in_units(2 * pages_for(context) * page_bytes)
                raise OSError(0, f"a context of {context} tokens needs {needed} free; lower -c")
            trained, context = context, fitting * PAGE_TOKENS
            log.warning(
                "the context is %d, as the model's %d does not fit on disk", context, trained
            )
        _, others = fit(layout._replace(page_bytes=0), settings, context, room)
        spare = (fitting - pages_for(context)) // 2
        limits = (each for each in (settings.cache_ram, settings.cache_disk) if each >= 0)
        spare = min(spare, settings.parallel * pages_for(context))
        spare = min([spare, *(limit * 2**20 // page_bytes for limit in limits)])
        capacity = others._replace(pages=pages_for(context) + spare)
        log.info("--kvflash reserves %s in %s", in_units(capacity.pages * page_bytes), folder)
        return context, capacity, PageFile(folder, capacity.pages, page_bytes)
    except OSError as error:
        raise ModelError(
            f"--kvflash cannot keep pages in {folder} ({error.strerror}); "
            "name another --cache-dir, or keep them in memory with --cache-disk 0"
        ) from None
