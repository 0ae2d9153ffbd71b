"""Rows in groups: by expert, or by head. They stay in the order of their tokens, and a table that
is made on the device tells a product which belong together.
"""

from stretto.backends.cuda.device import Address, Launch
from stretto.backends.cuda.memory import Arena, Buffer

RUN_SIZES = 8, 16, 32, 64  # the tokens that a block of a product may take


def run_size(tokens: int) -> int:
    return next((size for size in RUN_SIZES if size >= tokens), RUN_SIZES[-1])


class Groups:
    def __init__(self, arena: Arena, count: int, repeats: int) -> None:
        """Each token has `repeats` rows."""
        self.count, self.repeats = count, repeats
        self.chosen, self.weights, self.order, self.runs = (Buffer(arena) for _ in range(4))

    def run_size(self, rows: int) -> int:
        """Enough for a group of twice the usual size."""
        return run_size(min(rows // self.repeats, 2 * rows // self.count))

    def most_runs(self, rows: int) -> int:
        return min(rows, rows // self.run_size(rows) + self.count)

    def sort(self, rows: int, chosen: Address | None) -> Launch:
        most = self.most_runs(rows)
        tables = chosen, self.order.reserve(4 * rows), self.runs.reserve(12 * most)
        return Launch(f"Sort<{self.count}>", rows > 0, (*tables, rows, self.run_size(rows), most))
