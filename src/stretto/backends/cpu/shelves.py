"""The matrices of experts that stay partly in the model's file."""

from collections.abc import Collection
from types import ModuleType
from typing import Any

from stretto.core.errors import ModelError
from stretto.core.placement import Choices, Placement
from stretto.weights.digests import Stamp
from stretto.weights.model_file import Tensor


class Shelves:
    def __init__(
        self, kernels: ModuleType, placement: Placement, stamps: Collection[Stamp]
    ) -> None:
        """`stamps` tells the model's files from a drafter's, whose tensors have the same names."""
        self._kernels, self._placement, self._stamps = kernels, placement, stamps
        self._blocks = {name: block for block, own in placement.items() for name in own.tensors}
        self._files: dict[Stamp, Any] = {}
        self._last: dict[int, Any] = {}  # of each block, in the order in which they run

    def holds(self, weight: Tensor) -> bool:
        return weight.name in self._blocks and weight.stamp in self._stamps

    def matrix(self, workers: Any, arena: Any, weight: Tensor, gate: Tensor | None) -> Any:
        block, (groups, rows, columns) = self._blocks[weight.name], weight.shape
        sources = [self._source(tensor) for tensor in (weight, gate) if tensor]
        _, hot, spare = self._placement[block]
        try:
            matrix = self._kernels.ShelvedMatrix(
                workers, arena, weight.format.name, columns, groups, rows, sources, hot, spare
            )
        except RuntimeError:
            raise _changed(weight.stamp) from None
        if before := next(reversed(self._last.values()), None):
            before.precede(matrix, block in self._last)
        self._last[block] = matrix
        return matrix

    def choices(self) -> Choices:
        counts = {block: matrix.choices for block, matrix in self._last.items()}
        return Choices(counts, sum(matrix.cold_choices for matrix in self._last.values()))

    def _source(self, tensor: Tensor) -> Any:
        if (stamp := tensor.stamp) not in self._files:
            try:
                with stamp.path.open("rb") as file:
                    if Stamp.of(stamp.path, file.fileno()) != stamp:
                        raise _changed(stamp)
                    self._files[stamp] = self._kernels.File(file.fileno())
            except OSError:
                raise _changed(stamp) from None
        return self._kernels.FileSource(self._files[stamp], *tensor.place)


def _changed(stamp: Stamp) -> ModelError:
    return ModelError(f"{stamp.path} has changed or failed while it was loaded; try again")
