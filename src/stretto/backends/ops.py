"""The contracts between model families, back ends and the engine."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from stretto.core.batch import Batch, Candidates
from stretto.weights.model_file import Tensor

Floats = NDArray[np.float32]

# A back end's activations: one row for each token of the batch.
Rows = TypeVar("Rows")


class Linear(NamedTuple):
    weight: Tensor  # (outputs, inputs)
    bias: Tensor | None = None


@dataclass(frozen=True, eq=False)
class Rope:
    """Turns dimensions 2i and 2i + 1 of each head by position * frequencies[i]."""

    head_size: int
    frequencies: Floats
    magnitude: float = 1.0


@dataclass(frozen=True, eq=False)
class PagedLayer:
    """A layer's share of every page: keys and values for each position."""

    heads: int
    head_size: int


class Ops(Protocol[Rows]):
    """What a forward pass is written in. `reference.py` is the definition of each op."""

    def embed(self, table: Tensor) -> Rows: ...

    def rms_norm(self, x: Rows, weight: Tensor, epsilon: float) -> Rows: ...

    def project(self, x: Rows, *linears: Linear) -> list[Rows]:
        """Several products of one input."""

    def project_onto(self, residual: Rows, x: Rows, linear: Linear) -> Rows:
        """residual + linear(x)"""

    def swiglu(self, x: Rows, gate: Linear, up: Linear) -> Rows:
        """silu(gate(x)) * up(x)"""

    def rotate(self, x: Rows, rope: Rope) -> Rows: ...

    def attend(self, q: Rows, k: Rows, v: Rows, layer: PagedLayer, scale: float) -> Rows:
        """Store k and v in the pages, then attend causally within each sequence."""

    def output_rows(self, x: Rows) -> Rows:
        """Keep only the rows that need logits."""


class Network(Protocol):
    """A family's wiring of one file's weights."""

    @property
    def paged_layers(self) -> Sequence[PagedLayer]: ...

    def forward(self, ops: Ops[Rows]) -> Rows:
        """The logits of the output rows."""


class Backend(Protocol):
    """Runs one network. It holds the pages, and does not know who owns them."""

    @property
    def name(self) -> str: ...

    @property
    def page_bytes(self) -> int: ...

    def allocate(self, pages: int) -> None:
        """Reserve the pages; memory is committed as they are used."""

    def run(self, batch: Batch) -> list[Candidates]:
        """One step. Its copies are made even if it then fails."""

    def logits(self, row: int) -> Floats:
        """A copy of one whole output row of the last step."""
