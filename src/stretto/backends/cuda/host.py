"""Hands rows to the CPU, for weights that stay in the host's memory."""

from collections.abc import Callable, Sequence
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from stretto.backends.cuda.groups import RUN_SIZES
from stretto.backends.cuda.tables import Step, Token
from stretto.backends.ops import Floats, Network, Ops, Rows, Stage
from stretto.core.batch import GIVEN, AdapterUse, Given, Span, Traits
from stretto.core.placement import Placement
from stretto.weights.model_file import Tensor

Part = Callable[..., list[Any]]  # takes ops and its inputs, and gives its outputs

_ROWS_WORTH_STREAMING = 32  # for each matrix. With fewer, the CPU is done before the copy would be


class Host(NamedTuple):
    holds: Callable[[Tensor], bool]
    stage: Callable[[Network], Stage]
    shelves: Placement  # the experts that the GPU has too


def is_streamed(tokens: int, share: float = 1) -> bool:
    """Whether the weights go to the GPU for a step, in which each is used by that share of it.

    Never in a step that may be a graph.
    """
    return tokens > RUN_SIZES[-1] and tokens * share >= _ROWS_WORTH_STREAMING


class OnHost:
    """A part of the network, as a stage of the CPU. Its inputs and outputs lie side by side."""

    def __init__(self, host: Host, part: Part, inputs: Sequence[int], outputs: int) -> None:
        self._part, self._starts, self._outputs = part, np.cumsum([0, *inputs]), outputs
        self._stage = host.stage(self)

    def forward(self, ops: Ops[Rows]) -> Rows:
        given = ops.given(int(self._starts[-1]))
        inputs = [ops.columns([given], np.arange(*ends)) for ends in pairwise(self._starts)]
        outputs: list[Rows] = self._part(ops, *inputs)
        return ops.columns(outputs, np.arange(self._outputs))

    def __call__(self, step: Step, tokens: Sequence[Token], *inputs: Floats) -> Floats:
        def adapters(token: Token) -> tuple[AdapterUse, ...]:
            uses = step.spans[token.span].traits.adapters
            return tuple(AdapterUse(*use[:2]) for use in uses if token.position >= use[2])

        values, spans, first = np.hstack(inputs), [], 0
        for uses, run in groupby(tokens, adapters):
            own = values[first : (first := first + len([*run]))]
            spans.append(
                Span([GIVEN] * len(own), 0, (), 0, traits=Traits(adapters=uses), given=Given(own))
            )
        return self._stage(*spans)
