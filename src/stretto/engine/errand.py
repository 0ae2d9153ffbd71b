"""Work on a slot, for which the step loop first brings a sequence into the pool."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future

from stretto.engine.lossy.view import Paging, View
from stretto.engine.media import Media
from stretto.engine.messages import Failed
from stretto.engine.sequence import Sequence
from stretto.engine.status import SlotContents


class Errand:
    """`finish` runs, a slice at a time, while the sequence holds all its pages."""

    candidates_wanted = 0

    def __init__(
        self,
        slot: int,
        contents: SlotContents,
        finish: Callable[[Sequence], Iterator[None]],
        done: Future[int],
        paging: Paging | None,
    ) -> None:
        """`done` is told how many of the tokens had to be computed."""
        tenant, traits, _ = contents.scope
        tokens = [*contents.tokens, 0]
        self.sequence = Sequence(
            tokens,
            tenant,
            traits,
            slot=slot,
            pinned=True,
            marks=contents.marks,
            padding=1,
            media=Media(contents.media, tenant) if contents.media else None,
            view=paging and View(paging, len(tokens)),
        )
        self.finish, self.done, self.computed = finish, done, 0

    def sink(self, ending: Failed) -> None:
        self.done.set_exception(ending.error)
