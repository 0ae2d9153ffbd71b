"""Holds tokens back until no ban can reach them, and takes them back when one does."""

from stretto.core.constraints import Bans
from stretto.engine.picker import Bookmark, Pick, Picker
from stretto.sampling.bans import BanWatch


class Holdback:
    def __init__(self, bans: Bans, picker: Picker) -> None:
        self._bans, self._picker, self._watch = bans, picker, BanWatch(bans)
        self._held: list[Pick] = []
        self._bookmarks: list[Bookmark] = [picker.bookmark()]  # before each, and after the last
        self.forfeited = 0  # tokens that were taken back, and count toward the limit

    def add(self, pick: Pick, piece: bytes, position: int) -> tuple[list[Pick], int | None]:
        """The picks that are now safe, and the position to go back to, if a ban has struck."""
        self._held.append(pick)
        safe, match = self._watch.add(piece, is_forced=self._picker.was_forced)
        if match is None:
            self._bookmarks.append(self._picker.bookmark())
            released = self._held[:safe]
            del self._held[:safe], self._bookmarks[:safe]
            return released, None

        bans, removed = self._bans, self._held[match.start :]
        position -= len(removed) - 1
        penalized = removed[: len(match) if bans.penalized < 0 else bans.penalized]
        tokens = {each.token for each in penalized}
        self._picker.go_back(self._bookmarks[match.start], position, tokens, bans.bias)
        del self._held[match.start :], self._bookmarks[match.start + 1 :]
        self.forfeited += 0 if bans.refunds else len(removed)
        return [], position

    def rest(self) -> list[Pick]:
        """What is still held, which the end of the reply releases."""
        return self._held
