"""Guesses that the reply is the text that its caller has predicted, but for some changes."""

from stretto.core.drafting import DEEPEST_DRAFT
from stretto.draft.drafter import Ask, Reply
from stretto.draft.free import FreeDrafter
from stretto.draft.lookup.branching import grow
from stretto.draft.lookup.evidence import scale
from stretto.draft.lookup.search import Search, Source, trail_scales
from stretto.draft.lookup.text import BREAK, REACH, Text
from stretto.draft.lookup.trail import Trail
from stretto.draft.tree import Tree

_UNGOVERNED_FLOOR = 0.25  # beside named drafters, all that it proposes is verified


class Prediction(FreeDrafter):
    name = "prediction"

    def __init__(self) -> None:
        self._searches: dict[Reply, tuple[Search, Source]] = {}
        self._scale, self._on_trail = scale("predicted", 2), trail_scales("prediction", 12)

    def guess(self, ask: Ask) -> Tree:
        reply, depth = ask.reply, min(ask.depth, DEEPEST_DRAFT)
        if not reply.options.prediction:
            return []
        if reply not in self._searches:
            source = Source(Text([BREAK, *reply.options.prediction, BREAK]), self._scale)
            self._searches[reply] = Search(reply, reply.prompt_tokens), source
        search, source = self._searches[reply]
        search.catch_up()
        search.trail = search.trail or Trail(source.text, REACH + 1, reply.prompt_tokens)
        leads = search.leads([source], depth, on=self._on_trail)
        floor = ask.floor if reply.options.stages is None else max(ask.floor, _UNGOVERNED_FLOOR)
        return grow(leads, depth, ask.chance, floor)

    def finish(self, reply: Reply) -> None:
        self._searches.pop(reply, None)
