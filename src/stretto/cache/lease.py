"""What a running sequence holds of the cache."""

from dataclasses import dataclass, field

from stretto.cache.tree import Node


@dataclass(eq=False)
class Lease:
    root: Node | None  # None if the sequence neither reads nor writes a tree
    path: list[Node] = field(default_factory=list)  # the nodes that own its first pages
    pages: list[int] = field(default_factory=list)  # theirs, then its private ones
    window_pages: list[int] = field(default_factory=list)
    expired: int = 0  # how many of the window pages have been given up
    state: int = -1
    next_state: int = -1  # which the step under way writes
    cached: int = 0  # tokens that were found when the lease began
    # Where a later prompt is likely to branch off. What cannot be cut short is kept there.
    marks: tuple[int, ...] = ()
    # (from, to), to be made before the first step if it resumes inside a page
    copy: tuple[int, int] | None = None
    window_copy: tuple[int, int] | None = None
