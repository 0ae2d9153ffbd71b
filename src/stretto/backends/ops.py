"""The contracts between model families, back ends and the engine."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from stretto.core.batch import NEVER, Batch, Candidates, Capacity, Layout, Move, Span, Stores
from stretto.weights.model_file import Tensor

Floats = NDArray[np.float32]
Indices = NDArray[np.int64]

# A back end's activations: one row for each token of the batch, or a selection of those.
Rows = TypeVar("Rows")

# CLAMPED_SILU is gpt-oss's, which also clamps and shifts the factor that it gates.
Activation = Enum("Activation", "NONE SILU GELU GELU_TANH SIGMOID SOFTPLUS TANH CLAMPED_SILU")
# NEAREST_TOKEN is for a draft model, whose table may be a little shorter than the target's.
Lookup = Enum("Lookup", "TOKEN NEAREST_TOKEN POSITION SEGMENT")


class Linear(NamedTuple):
    """(weight @ x + bias) * scale. Rows in groups need a leading axis on the weight and bias."""

    weight: Tensor  # (outputs, inputs)
    bias: Floats | None = None
    scale: float = 1.0


class Norm(NamedTuple):
    """RMSNorm, or LayerNorm if centered. A weight shorter than the row works head by head."""

    weight: Floats
    epsilon: float
    bias: Floats | None = None
    centered: bool = False


@dataclass(frozen=True, eq=False)
class Rope:
    """Turns pair i of each head by position * frequencies[i]."""

    head_size: int
    frequencies: Floats
    magnitude: float = 1.0
    adjacent: bool = True  # pair i is dimensions 2i and 2i + 1; or else i and i + the pair count
    stretched: Floats | None = None  # the frequencies for sequences with that trait
    # The whole head is multiplied by 1 + growth * log(1 + position // growth_period).
    growth: float = 0.0
    growth_period: int = NEVER
    axes: Sequence[int] = ()  # for each pair, which of a token's `places` it takes; by default 0


@dataclass(frozen=True, eq=False)
class PagedLayer:
    """A layer's share of every page: keys and values for each position."""

    heads: int
    key_size: int
    value_size: int
    window: int = 0  # a query sees the positions that are fewer than this away; 0 is all
    causal: bool = True
    rope: Rope | None = None  # that has turned the last dimensions of each key
    first: int = 0  # no query sees a position before this
    drafts: bool = False  # it is a drafter's, so even without `causal` it is kept like the others
    has_sights: bool = True  # given `sights` may let a token see ahead, beyond the window too

    @classmethod
    def for_vectors(cls, width: int) -> "PagedLayer":
        """For `Ops.previous`, which spreads a vector over the keys and values of small heads."""
        return cls(-(-width // 64), 32, 32, rope=Rope(32, np.zeros(0, np.float32)))

    @property
    def expires(self) -> bool:
        return self.causal and self.window > 0


def kept_by(layers: Collection[PagedLayer], page: int, window_page: int, state: int) -> Layout:
    """The sizes are in bytes."""
    return Layout(
        page,
        window_page,
        state,
        window=max((layer.window for layer in layers if layer.expires), default=0),
        causal=all(layer.causal or layer.drafts for layer in layers),
        movable=not state and all(layer.rope and not layer.expires for layer in layers),
    )


@dataclass(frozen=True, eq=False)
class DeltaLayer:
    """A layer's share of every recurrent state: a matrix for each value head."""

    key_size: int
    value_size: int
    key_head_of: Sequence[int]  # for each value head
    rates: Floats  # negative; a head's state decays by exp(rate * softplus(decay))


class Routing(NamedTuple):
    """How a token chooses its experts. Their scores are the softmax or sigmoid of its logits."""

    used: int
    scales: Floats  # of each expert's weight
    sigmoid: bool = False
    normalized: bool = True  # the scores of the chosen add up to 1
    bias: Floats | None = None  # counts for the choice, but not for the weights
    # Only experts of the best groups count: by their best one, or with sigmoid their best two.
    groups: int = 1
    used_groups: int = 1


class ExpertNetwork(Protocol):
    """Works on routed rows."""

    @property
    def weights(self) -> Sequence[Tensor]: ...

    def __call__(self, ops: "Ops[Rows]", x: Rows) -> Rows: ...


class Ops(Protocol[Rows]):
    """What a forward pass is written in. The reference back end is the definition of each op."""

    def embed(self, table: Tensor, by: Lookup = Lookup.TOKEN) -> Rows:
        """A token that is GIVEN counts as token 0. A position is the first that RoPE would take."""

    def given(self, width: int) -> Rows:
        """The values of tokens that are all GIVEN."""

    def inject(self, x: Rows, part: int = 0) -> Rows:
        """Given values come in parts as wide as x. Part 0 replaces its row, and any other is added.

        Nothing may use x afterwards.
        """

    def normalize(self, x: Rows, norm: Norm) -> Rows: ...

    def project(self, x: Rows, *linears: Linear) -> list[Rows]:
        """Several products of one input."""

    def project_onto(self, residual: Rows, x: Rows, linear: Linear) -> Rows:
        """residual + linear(x)"""

    def expand(self, x: Rows, activation: Activation, linear: Linear, up: Linear | None) -> Rows:
        """activation(linear(x)) * up(x)"""

    def activate(self, x: Rows, activation: Activation, factor: Rows | None = None) -> Rows:
        """activation(x) * factor. If the factor is wider, each value of x covers a run of it."""

    def add(self, x: Rows, y: Rows) -> Rows: ...

    def scale(self, x: Rows, factor: float) -> Rows: ...

    def clamp(self, x: Rows, least: float, most: float) -> Rows: ...

    def columns(self, inputs: Sequence[Rows], indices: Indices) -> Rows:
        """Those columns of the inputs, when they are laid side by side."""

    def steer(self, x: Rows, block: int) -> Rows:
        """Add each sequence's steering for that block. Nothing may use x afterwards."""

    def rotate(self, x: Rows, rope: Rope) -> Rows: ...

    def attend(
        self,
        q: Rows,
        fresh: tuple[Rows, Rows] | None,
        layer: PagedLayer,
        scale: float,
        sinks: Floats | None = None,
    ) -> Rows:
        """Store any fresh keys and values in the pages, then attend within each sequence.

        A head's sink is one more score, which has no value.
        """

    def store(self, keys: Rows, values: Rows, layer: PagedLayer) -> None:
        """The first half of `attend`."""

    def recall(self, q: Rows, layer: PagedLayer, scale: float) -> Rows:
        """Cross-attention: to the positions before the layer's first, which `attend` never sees."""

    def previous(self, fresh: Rows | None, layer: PagedLayer, width: int) -> Rows:
        """Store any fresh vectors in the pages, and give each token that of the one before it."""

    def convolve(self, x: Rows, taps: Tensor) -> Rows:
        """SiLU of each channel's causal convolution. The last inputs are recurrent state."""

    def delta_rule(self, qkv: Rows, decays: Rows, strengths: Rows, layer: DeltaLayer) -> Rows:
        """The gated delta rule, with queries and keys brought to unit length."""

    def output_rows(self, x: Rows) -> Rows:
        """Keep only the rows that need logits or hidden states."""

    def predicting_rows(self, hidden: Rows) -> Rows:
        """Of the output rows, those that need logits. The caller can read all of `hidden`."""

    def route(self, x: Rows, logits: Rows, routing: Routing) -> Rows:
        """A row for each token and expert that it chooses, in groups by expert."""

    def mix(
        self,
        x: Rows,
        logits: Rows,
        routing: Routing,
        network: ExpertNetwork,
        onto: Rows | None = None,
    ) -> Rows:
        """`route`, the network and `combine`, which a back end may share among devices."""

    def rows_by_origin(self, x: Rows, *, given: bool) -> Rows:
        """Those that are GIVEN, or the others. Rows that attend must be the last of their spans."""

    def adapted_rows(self, x: Rows, adapter: int) -> Rows:
        """The rows that use the adapter, each weighted by its scale."""

    def combine(self, x: Rows, residual: Rows | None = None) -> Rows:
        """Undo `route` or `adapted_rows`: add each row, weighted, to the one that it came from."""

    def split_heads(self, x: Rows, heads: int) -> Rows:
        """A row for each token and head, in groups by head."""

    def join_heads(self, x: Rows, heads: int) -> Rows: ...


class Network(Protocol):
    """A family's wiring of one file's weights."""

    def forward(self, ops: Ops[Rows]) -> Rows:
        """The logits of the predicting rows."""


class Stage(Protocol):
    def __call__(self, *spans: Span) -> Floats:
        """Runs a network, and gives all rows of its result. Not during a step."""


class Backend(Protocol):
    """Runs one network. It holds the pages and states, and does not know who owns them."""

    verifies_drafts: bool  # it takes spans with `parents`

    @property
    def name(self) -> str: ...

    def allocate(self, capacity: Capacity, pages: NDArray[np.uint8] | None = None) -> None:
        """Reserve pages and states; memory is committed as they are used.

        `pages` is memory to use for the layers that see everything, a row for each page.
        """

    @property
    def stores(self) -> Stores | None:
        """After `allocate`; None if its memory is not plain bytes. Any thread may use them."""

    def stage(self, network: Network, window_pages: int = 0) -> Stage:
        """Of an encoder. All stages share pages of their own, numbered from 0, in any number.

        Window pages keep their contents from run to run, so their number must be known.
        """

    def move(self, move: Move) -> None:
        """Between steps, and only if the layout is movable."""

    def run(self, batch: Batch) -> list[Candidates]:
        """One step, which may have no spans. Its copies are made even if it then fails.

        Without them, it can be run again.
        """

    def accept(self, rows: Sequence[int]) -> None:
        """After a step with drafts: of each, the path to this row of the batch is what counts."""

    def draft(self, spans: Sequence[Span], candidates: int) -> list[Candidates]:
        """A step of the drafter's network, on the same pages. Not between `run` and `accept`."""

    def logits(self, row: int) -> Floats:
        """A copy of one whole row of the last step's logits."""

    def hidden(self, first: int, count: int) -> Floats:
        """A copy of the hidden states of some of the last step's output rows."""

    def queries(self, first: int, count: int) -> list[Floats]:
        """Of the last step's watched outputs, scaled: for each layer that has no window."""

    def masses(self, layer: int, queries: Floats, pages: Sequence[int], seen: Indices) -> Floats:
        """For each row of queries, head and page: log(sum(exp(score))) over the page's keys.

        `seen` says how many of each page a row sees. A last column has the head's sink, or -inf.
        """
