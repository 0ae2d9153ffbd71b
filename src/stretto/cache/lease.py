"""What a running sequence holds of the cache."""

from dataclasses import dataclass, field

from stretto.cache.tree import Node


@dataclass(eq=False)
class Lease:
    tokens: list[int]  # the sequence's own list, which grows
    root: Node | None  # None if the sequence neither reads nor writes a tree
    computed: int = 0
    path: list[Node] = field(default_factory=list)  # the nodes that own its first pages
    pages: list[int] = field(default_factory=list)  # theirs, then its private ones
    window_pages: list[int] = field(default_factory=list)
    expired: int = 0  # how many of the window pages have been given up
    state: int = -1
    next_state: int = -1  # which the step under way writes
    marks: list[int] = field(default_factory=list)  # in order: where to take checkpoints
    # (from, to), to be made before the first step if it resumes inside a page
    copy: tuple[int, int] | None = None
    window_copy: tuple[int, int] | None = None

    def before(self, page: int) -> Node:
        """The parent of its `page`th page."""
        assert self.root
        return self.path[page - 1] if page else self.root
