"""What the drafters with no weights have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from stretto.draft.drafter import Ask, Reply
from stretto.draft.tree import Tree


class FreeDrafter(ABC):
    """Gains nothing from a batch, so it answers one reply at a time."""

    name: str
    is_free = True

    def propose(self, asks: Sequence[Ask]) -> list[Tree]:
        return [self.guess(ask) for ask in asks]

    @abstractmethod
    def guess(self, ask: Ask) -> Tree: ...

    def finish(self, reply: Reply) -> None:
        return

    def close(self) -> None:
        return
