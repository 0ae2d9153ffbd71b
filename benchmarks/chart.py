"""Draws the README's chart from the tables of docs/performance.md.

python benchmarks/chart.py > docs/speed.svg
"""

import re
from collections.abc import Iterator
from pathlib import Path

FIGURES = Path(__file__).parents[1] / "docs/performance.md"
PEER, MODEL = "llama.cpp", "1.7B Q4_K_M"
WORKLOADS = {
    "prefill": "Reading a prompt",
    "decode": "Writing for one user",
    "deep": "After 2,048 tokens",
    "parallel": "For three users",
    "agents": "Three agents",
    "edit": "Rewriting code",
}
WIDTH, LEFT, RIGHT, TOP, ROW = 420, 146, 46, 44, 34
# These read on a light page and on a dark one.
INK, BAR = "#7d8590", "#1a9487"


def rows(page: str) -> Iterator[dict[str, str]]:
    for table in re.findall(r"(?:^\|.*\n)+", page, re.M):
        head, _, *body = (re.split(r"\s*\|\s*", line)[1:-1] for line in table.splitlines())
        yield from (dict(zip(head, cells, strict=True)) for cells in body)


def ratios(page: str) -> dict[str, float]:
    """The first of each workload on the page."""
    races = [row for row in rows(page) if (row.get("Peer"), row.get("Model")) == (PEER, MODEL)]
    cells = {name: next(race[name] for race in races if name in race) for name in WORKLOADS}
    return {name: float(cell.split("**")[1]) for name, cell in cells.items()}


def chart(ratios: dict[str, float]) -> Iterator[str]:
    unit, bottom = (WIDTH - LEFT - RIGHT) / max(ratios.values()), TOP + ROW * len(ratios)
    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 24}" '
        f'font-family="system-ui, sans-serif" font-size="13" fill="{INK}">'
    )
    yield f'<text y="22" font-size="15" font-weight="600">Times as fast as {PEER}</text>'
    for index, (name, ratio) in enumerate(ratios.items()):
        y, length = TOP + ROW * index, round(ratio * unit)
        yield f'<text x="{LEFT - 10}" y="{y + 17}" text-anchor="end">{WORKLOADS[name]}</text>'
        yield f'<rect x="{LEFT}" y="{y}" width="{length}" height="24" rx="3" fill="{BAR}"/>'
        yield f'<text x="{LEFT + length + 6}" y="{y + 17}" font-weight="600">{ratio:.1f}</text>'
    x = LEFT + round(unit)
    yield f'<path d="M{x} {TOP - 8}V{bottom}" stroke="{INK}" stroke-dasharray="4 3"/>'
    yield f'<text x="{x}" y="{bottom + 16}" text-anchor="middle">{PEER}</text>'
    yield "</svg>"


if __name__ == "__main__":
    print(*chart(ratios(FIGURES.read_text())), sep="\n")
