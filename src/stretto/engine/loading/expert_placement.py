"""Chooses which experts fit into a budget. It sees only integers."""

import heapq
from collections.abc import Mapping, Sequence

_SPARE_SHARE = 8  # one part in so many of the budget follows what is being used


def least_budget(sizes: Mapping[int, int], used: int) -> int:
    """Every block keeps as many as a token uses. `sizes` has the bytes of an expert, by block."""
    return used * sum(sizes.values())


def place(
    sizes: Mapping[int, int], counts: Mapping[int, Sequence[int]], used: int, budget: int
) -> dict[int, tuple[list[int], int]]:
    """Each block's hot experts, and its number of spare slots."""
    ranked = {
        block: sorted(range(len(own)), key=lambda e: -own[e]) for block, own in counts.items()
    }
    experts, across = min(map(len, ranked.values())), sum(sizes.values())
    each = budget // across
    spare = min(max(each // _SPARE_SHARE, 1), each - used) if each < experts else 0
    taken, left = dict.fromkeys(sizes, used), budget - (used + spare) * across

    def offer(block: int) -> None:
        if taken[block] + spare < len(ranked[block]):
            worth = counts[block][ranked[block][taken[block]]] / sizes[block]
            heapq.heappush(offers, (-worth, taken[block], block))  # equals are dealt out in turn

    offers: list[tuple[float, int, int]] = []
    for block in sizes:
        offer(block)
    while offers:
        if sizes[block := heapq.heappop(offers)[2]] <= left:
            taken[block], left = taken[block] + 1, left - sizes[block]
            offer(block)
    return {block: (ranked[block][: taken[block]], spare) for block in sizes}
