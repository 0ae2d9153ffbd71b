"""How many pages and states to reserve, given the memory at hand."""

import logging
from operator import add

from stretto.core.batch import PAGE_TOKENS, Capacity, Layout, pages_for
from stretto.core.display import in_units
from stretto.core.drafting import DEEPEST_DRAFT
from stretto.core.errors import ModelError
from stretto.core.media import LONGEST_BLOCK
from stretto.core.settings import EngineSettings
from stretto.engine.lossy.view import LONGEST_QUESTION

log = logging.getLogger(__name__)

_SPARE_SHARE = 0.5  # idle prefixes may take this much of the memory that is left over
_WINDOW_SLACK = 3  # pages: one partly used at each end, and one kept behind the window
_NODE_BYTES = 1024  # about what the tree needs to remember a page


def least_capacity(layout: Layout, settings: EngineSettings, context: int) -> Capacity:
    """One full context, and the windows and states of all the requests that may run at once."""
    pages, users = pages_for(context), settings.parallel
    # A step reads one state and writes another, and a drafter's steps need a third.
    states = 2 if settings.draft.options.stages == () else 3
    # What a step may compute beyond its budget: a whole image, a question on trial, or a draft
    ahead = LONGEST_QUESTION if settings.kvflash else DEEPEST_DRAFT
    ahead = LONGEST_BLOCK if settings.projector else ahead
    each = pages_for(layout.window) + _WINDOW_SLACK + pages_for(ahead)
    windows = min(users * each + pages_for(settings.batch), users * pages)
    return Capacity(
        pages if layout.page_bytes else users * pages,
        windows if layout.window else 0,
        states * users if layout.state_bytes else 0,
    )


def fit(layout: Layout, settings: EngineSettings, context: int, room: int) -> tuple[int, Capacity]:
    """The context, shortened unless it was asked for; and its capacity plus `cache_ram`."""
    least = least_capacity(layout, settings, context)
    if (needed := layout.bytes_of(least)) > room:
        fixed = layout.bytes_of(least._replace(pages=0))
        fitting = (room - fixed) // max(layout.page_bytes, 1)
        if settings.context or fitting < 1:
            remedy = f"use -c {max(fitting, 1) * PAGE_TOKENS} or less"
            raise ModelError(
                f"a context of {context} tokens needs {in_units(needed)} of memory and "
                f"{in_units(room)} is left beside the weights; "
                f"{'lower -c or -np' if fixed and fitting < 1 else remedy}, "
                "or use -ctk q8_0 -ctv q8_0"
            )
        trained, context = context, max(int(fitting * (1 - _SPARE_SHARE)), 1) * PAGE_TOKENS
        log.warning("the context is %d, as the model's %d does not fit in memory", context, trained)
        least = least_capacity(layout, settings, context)

    spare = int((room - layout.bytes_of(least)) * _SPARE_SHARE)
    if not layout.causal:  # nothing is kept, but each text of a step has pages of its own
        return context, Capacity(least.pages + min(settings.batch, spare // layout.page_bytes))
    if settings.cache_ram >= 0:
        spare = min(spare, settings.cache_ram * 2**20)
    return context, Capacity(*map(add, least, _bought(layout, spare)))


def idle_limit(layout: Layout, settings: EngineSettings) -> Capacity | None:
    return _bought(layout, settings.cache_ram * 2**20) if settings.cache_ram >= 0 else None


def _bought(layout: Layout, size: int) -> Capacity:
    """What `size` bytes hold, in equal shares for the kinds of memory that the model has."""
    prices = layout.page_bytes or _NODE_BYTES, layout.window_page_bytes, layout.state_bytes
    share = size // sum(map(bool, prices))
    return Capacity(*(share // price if price else 0 for price in prices))
