"""Guesses the tokens of a text that a grammar or a reasoning budget leaves no choice about."""

from stretto.draft.drafter import Ask
from stretto.draft.free import FreeDrafter
from stretto.draft.tree import Evidence, Tree, chain

# The text is certain, but the model may divide it otherwise, and join its end to what follows.
_WITHIN, _LAST = Evidence("forced", 0.9), Evidence("forced last", 0.5)


class Forced(FreeDrafter):
    name = "forced"

    def guess(self, ask: Ask) -> Tree:
        if not (tokens := ask.reply.forced()):
            return []
        guesses = [*((token, _WITHIN) for token in tokens[:-1]), (tokens[-1], _LAST)]
        return chain(guesses[: ask.depth])
