"""What follows pooling: a reranker's classifier, or an embedder's dense layers.

They see one row for each text, so NumPy is fast enough.
"""

import numpy as np

from stretto.backends.ops import Floats
from stretto.models.source import Source


class _Dense:
    def __init__(self, source: Source, name: str, inputs: int) -> None:
        self.outputs = source.extent(f"{name}.weight", -2)
        self._weight = source.floats(f"{name}.weight", self.outputs, inputs)
        self._bias = source.optional_floats(f"{name}.bias", self.outputs)

    def __call__(self, x: Floats) -> Floats:
        y: Floats = x @ self._weight.T
        return y if self._bias is None else y + self._bias


class Head:
    def __init__(self, source: Source) -> None:
        self._pooler, self._classifier = _chain(source, "cls", "cls.output")
        self._dense = [dense for dense in _chain(source, "dense_2", "dense_3") if dense]
        self.width = self._dense[-1].outputs if self._dense else source.width
        self.ranks = bool(self._pooler or self._classifier)

    def embed(self, x: Floats) -> Floats:
        for dense in self._dense:
            x = dense(x)
        return x

    def classify(self, x: Floats) -> Floats:
        if self._pooler:
            x = np.tanh(self._pooler(x))
        return self._classifier(x) if self._classifier else x


def _chain(source: Source, *names: str) -> list[_Dense | None]:
    width, layers = source.width, list[_Dense | None]()
    for name in names:
        layer = _Dense(source, name, width) if source.holds(f"{name}.weight") else None
        layers.append(layer)
        width = layer.outputs if layer else width
    return layers
