"""Finds a sequence in the disk tier's index."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence

from stretto.cache.disk.files import key_of, parents_of
from stretto.cache.disk.index import Index
from stretto.cache.pieces import Part, Piece
from stretto.cache.tree import page_tokens
from stretto.cache.windows import seen_pages
from stretto.core.batch import PAGE_TOKENS, Layout, pages_for

Keys = dict[Piece, bytes]


def search(index: Index, root: bytes, tokens: Sequence[int], layout: Layout) -> tuple[int, Keys]:
    """The deepest position before the last token at which to resume, and the pieces for that."""
    end = len(tokens) - 1
    parents = parents_of(root, tokens, end)
    # Tails are evicted before heads. A hole that is there anyway shows when the pages are read.
    whole = bisect_left(parents, True, 1, key=lambda key: not index.has(key)) - 1
    pages = [
        (Piece(Part.PAGE, page, page_tokens(tokens, page, end)), parents[page + 1])
        for page in range(whole)
    ]
    last, length = index.nearest(parents[whole], Part.PAGE, page_tokens(tokens, whole, end))
    if length:
        pages.append((Piece(Part.PAGE, whole, last), key_of(parents[whole], Part.PAGE, last)))
    matched = whole * PAGE_TOKENS + length
    if not (layout.window or layout.state_bytes):
        return matched, dict(pages)

    for checkpoint in _checkpoints(index, parents, tokens, matched):
        seen = seen_pages(checkpoint.end, layout.window) if layout.window else ()
        windows = _windows(index, parents, tokens, checkpoint.end, seen)
        if windows is not None:
            needed = pages[: pages_for(checkpoint.end)]
            if windows:  # a node must hold no more tokens than its window page does
                (page, key), window = needed[-1], next(reversed(windows))
                if window.tokens[: len(page.tokens)] != page.tokens:
                    needed[-1] = page._replace(tokens=checkpoint.tokens), key
            key = key_of(parents[checkpoint.page], Part.CHECKPOINT, checkpoint.tokens)
            return checkpoint.end, dict(needed) | windows | {checkpoint: key}
    return 0, {}


def erase(index: Index, root: bytes, tokens: Sequence[int]) -> None:
    """Removes a sequence, as far back as no other shares it."""
    parents = parents_of(root, tokens, len(tokens))
    for page in reversed(range(pages_for(len(tokens)))):
        parent, own = parents[page], page_tokens(tokens, page, len(tokens))
        key = key_of(parent, Part.PAGE, own)
        if index.nearest(key, Part.PAGE, ())[0]:
            break
        index.remove(index.keys_after(key, Part.CHECKPOINT))
        for part in Part.PAGE, Part.WINDOW:
            index.remove(key_of(parent, part, each) for each in index.along(parent, part, own))
        for tail in index.along(parent, Part.CHECKPOINT, own):
            if index.nearest(parent, Part.PAGE, tail)[1] < len(tail):
                index.remove([key_of(parent, Part.CHECKPOINT, tail)])


def _checkpoints(
    index: Index, parents: list[bytes], tokens: Sequence[int], end: int
) -> Iterator[Piece]:
    for page in range(end // PAGE_TOKENS, -1, -1):
        for tail in index.along(parents[page], Part.CHECKPOINT, page_tokens(tokens, page, end)):
            yield Piece(Part.CHECKPOINT, page, tail)


def _windows(
    index: Index, parents: list[bytes], tokens: Sequence[int], end: int, pages: Sequence[int]
) -> Keys | None:
    keys = {}
    for page in pages:
        own = page_tokens(tokens, page, len(tokens))
        stored, length = index.nearest(parents[page], Part.WINDOW, own)
        if length < len(page_tokens(tokens, page, end)):
            return None
        keys[Piece(Part.WINDOW, page, stored)] = key_of(parents[page], Part.WINDOW, stored)
    return keys
