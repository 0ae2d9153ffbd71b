"""The lookup that the governor asks."""

from stretto.core.drafting import DEEPEST_DRAFT
from stretto.draft.drafter import Ask, Reply
from stretto.draft.free import FreeDrafter
from stretto.draft.lookup.branching import grow
from stretto.draft.lookup.library import Library
from stretto.draft.lookup.search import trail_scales
from stretto.draft.tree import Tree


class Lookup(FreeDrafter):
    name = "lookup"

    def __init__(self, library: Library) -> None:
        self._library, self._on_trail = library, trail_scales("copy", 3)

    def guess(self, ask: Ask) -> Tree:
        depth, search = min(ask.depth, DEEPEST_DRAFT), self._library.search(ask.reply)
        leads = search.leads(self._library.sources(ask.reply), depth, on=self._on_trail)
        return grow(leads, depth, ask.chance, ask.floor) if leads else []

    def finish(self, reply: Reply) -> None:
        """Also on behalf of the named lookups, which share the library."""
        self._library.finish(reply)
