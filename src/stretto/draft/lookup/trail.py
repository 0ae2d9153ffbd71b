"""Remembers which text a reply is copying, so that a small change does not lose the place."""

from array import array

from stretto.draft.lookup.text import Ending, Text

_MOST_SKIPPED = 16  # tokens of the source, beyond as many as the reply has put in their place
_LONGEST_DETOUR = 48
_LONGEST_NAME = 5  # for so many tokens, it guesses that each is the last of a change


class Trail:
    def __init__(self, source: Text, place: int, written: int) -> None:
        self.source = source
        self._place = place  # of the first token that has not been copied
        self._written = written  # where in the reply's tokens that one would be

    def follow(self, tokens: list[int]) -> int:
        """Moves on as far as they copy the source, and returns how many have come since."""
        source, place, written = self.source.tokens, self._place, self._written
        while written < len(tokens) and source[place] == tokens[written]:
            place, written = place + 1, written + 1
        self._place, self._written = place, written
        return len(tokens) - written

    def rejoined(self, detour: int, ending: Ending) -> tuple[int, int] | None:
        """The best match nearby, as its length and its place."""
        if not detour:
            return self.source.match_length(self._place, ending), self._place
        if detour > _LONGEST_DETOUR:
            return None
        # Its last token is left out, since a match needs one to follow it.
        end = min(self._place + detour + _MOST_SKIPPED, len(self.source.tokens) - 1)
        near: array[int] = self.source.tokens[self._place : end]
        best, at = None, 0
        for _ in range(near.count(ending.token)):
            at = near.index(ending.token, at) + 1
            length = self.source.match_length(self._place + at, ending)
            if not best or length > best[0]:
                best = length, self._place + at
        return best

    def resumptions(self, detour: int) -> list[int]:
        """Where it would go on if the detour had replaced no token, one, or as many as it has."""
        if detour > _LONGEST_NAME:
            return []
        places = (self._place + skipped for skipped in sorted({0, 1, detour}))
        return [place for place in places if place < len(self.source.tokens)]
