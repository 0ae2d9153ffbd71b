"""A cached sequence as a list of pieces, in which form it leaves the tree and enters it."""

from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

from stretto.cache.lease import Lease
from stretto.cache.pool import Pool
from stretto.cache.tree import Held, Node, Tokens
from stretto.core.batch import PAGE_TOKENS, Stores, pages_for


class Part(IntEnum):
    """In the order of `Stores`. Files hold these numbers."""

    PAGE = 0
    WINDOW = 1
    CHECKPOINT = 2  # a recurrent state, if the model has one


class Piece(NamedTuple):
    part: Part
    page: int  # which of the sequence's
    tokens: Tokens  # of that page: those that it holds, or that precede the checkpoint

    @property
    def end(self) -> int:
        return self.page * PAGE_TOKENS + len(self.tokens)


# Fills the memory with a piece, and says False if the piece is lost.
Reader = Callable[[Piece, memoryview], bool]


def pieces_of(path: list[Node]) -> dict[Piece, Held]:
    """All pages; then each checkpoint, after the window pages that it needs."""
    pieces: dict[Piece, Held] = {Piece(Part.PAGE, i, n.tokens): n for i, n in enumerate(path)}
    parents = [path[0].parent or Node(), *path] if path else []
    for page, parent in enumerate(parents):
        following = path[page].tokens if page < len(path) else ()
        for checkpoint in reversed(list(parent.checkpoints_along(following))):
            for index in range(page - len(checkpoint.pinned), pages_for(checkpoint.position)):
                if window := path[index].window:
                    pieces[Piece(Part.WINDOW, index, path[index].tokens)] = window
            pieces[Piece(Part.CHECKPOINT, page, checkpoint.tail)] = checkpoint
    return pieces


def contents(stores: Stores, part: Part, number: int) -> memoryview:
    return stores[:3][part](number) if number >= 0 else memoryview(bytearray())


def load(
    pool: Pool, lease: Lease, stores: Stores, pieces: Iterable[Piece], read: Reader
) -> Iterator[None]:
    """Adds pieces to the tree, through a lease from `acquire_to_fill`, and pauses after each.

    They come in the order of `pieces_of`. It ends at the first that is lost.
    """

    def fill(piece: Piece, number: int) -> bool:
        memory = contents(stores, piece.part, number)
        if not (is_whole := read(piece, memory)):
            memory[:] = bytes(len(memory))  # a later owner must not find infinities there
        if number >= 0:
            stores.put_back(piece.part, number, memory)
        return is_whole

    for piece in pieces:
        if piece.part == Part.PAGE:
            if piece.page < len(lease.path):
                continue
            if not fill(piece, lease.pages[piece.page]):
                return
            pool.publish(lease, piece.tokens)
        elif not _load_for_checkpoint(pool, lease, piece, fill):
            return
        yield


def _load_for_checkpoint(
    pool: Pool, lease: Lease, piece: Piece, fill: Callable[[Piece, int], bool]
) -> bool:
    """Loads a window page or a state, which the lease holds as though it had computed it."""
    checkpoints = pool.checkpoints
    assert checkpoints
    if piece.part == Part.CHECKPOINT:
        lease.state = checkpoints.states.take() if checkpoints.states else -1
        if is_whole := fill(piece, lease.state):
            checkpoints.save(lease, piece.end)
        checkpoints.release(lease)
        return is_whole

    assert checkpoints.windows
    node, pages = lease.path[piece.page], checkpoints.windows.pages
    lease.window_pages += [-1] * (piece.page + 1 - len(lease.window_pages))
    if node.window:
        lease.window_pages[piece.page] = pages.hold(node.window.number)
    elif node.tokens == piece.tokens[: len(node.tokens)]:
        lease.window_pages[piece.page] = pages.take()
        return fill(piece, lease.window_pages[piece.page])
    return True
