"""NumPy in float32, written to be read. It is the oracle for the other back ends."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from stretto.backends.ops import Floats, Linear, Network, PagedLayer, Rope
from stretto.core.batch import PAGE_TOKENS, Batch, Candidates, Span
from stretto.weights.model_file import Tensor


class ReferenceBackend:
    name = "reference"

    def __init__(self, network: Network) -> None:
        self._network = network
        self.page_bytes = sum(
            2 * PAGE_TOKENS * layer.heads * layer.head_size * 4 for layer in network.paged_layers
        )
        self.weights = cache(Tensor.to_floats)
        self.pages: dict[PagedLayer, Floats] = {}  # page, position, key or value, head, dimension
        self._logits: Floats = np.zeros(0, np.float32)

    def allocate(self, pages: int) -> None:
        for layer in self._network.paged_layers:
            shape = (pages, PAGE_TOKENS, 2, layer.heads, layer.head_size)
            self.pages[layer] = np.zeros(shape, np.float32)

    def run(self, batch: Batch) -> list[Candidates]:
        for source, target in batch.copies:
            for pages in self.pages.values():
                pages[target] = pages[source]
        self._logits = self._network.forward(_Step(self, batch.spans))
        return [_candidates(row, batch.candidates) for row in self._logits]

    def logits(self, row: int) -> Floats:
        return np.array(self._logits[row])


def _candidates(logits: Floats, count: int) -> Candidates:
    best = np.argsort(-logits, kind="stable")[:count]
    log_total = np.logaddexp.reduce(logits, dtype=np.float64)
    return Candidates(best.tolist(), logits[best].tolist(), float(log_total))


class _Step:
    """The ops, computed at once for one batch."""

    def __init__(self, backend: ReferenceBackend, spans: Sequence[Span]) -> None:
        self.weights, self.pages, self.spans = backend.weights, backend.pages, spans
        self.positions = np.concatenate([s.start + np.arange(len(s.tokens)) for s in spans])
        ends = np.cumsum([len(span.tokens) for span in spans])
        self.rows = [
            np.arange(end - len(s.tokens), end) for s, end in zip(spans, ends, strict=True)
        ]

    def embed(self, table: Tensor) -> Floats:
        return self.weights(table)[[token for span in self.spans for token in span.tokens]]

    def rms_norm(self, x: Floats, weight: Tensor, epsilon: float) -> Floats:
        scale: Floats = 1 / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + epsilon)
        return x * scale * self.weights(weight)

    def project(self, x: Floats, *linears: Linear) -> list[Floats]:
        return [x @ self.weights(w).T + (self.weights(b) if b else 0) for w, b in linears]

    def project_onto(self, residual: Floats, x: Floats, linear: Linear) -> Floats:
        return residual + self.project(x, linear)[0]

    def swiglu(self, x: Floats, gate: Linear, up: Linear) -> Floats:
        gating, values = self.project(x, gate, up)
        sigmoid: Floats = np.exp(-np.logaddexp(0, -gating))
        return gating * sigmoid * values

    def rotate(self, x: Floats, rope: Rope) -> Floats:
        pairs = np.array(x).reshape(len(x), -1, rope.head_size).view(np.complex64)
        angles = self.positions.astype(np.float32)[:, None, None] * rope.frequencies
        pairs[..., : len(rope.frequencies)] *= rope.magnitude * np.exp(1j * angles)
        return pairs.view(np.float32).reshape(x.shape)

    def attend(self, q: Floats, k: Floats, v: Floats, layer: PagedLayer, scale: float) -> Floats:
        pages, out = self.pages[layer], np.empty_like(q)
        fresh = np.stack([k, v], axis=1).reshape(len(q), 2, layer.heads, layer.head_size)
        for span, rows in zip(self.spans, self.rows, strict=True):
            seen = np.arange(span.start + len(rows))
            page, slot = np.array(span.pages)[seen // PAGE_TOKENS], seen % PAGE_TOKENS
            pages[page[span.start :], slot[span.start :]] = fresh[rows]
            keys, values = pages[page, slot].transpose(1, 2, 0, 3)  # head, position, dimension

            queries = q[rows].reshape(len(rows), layer.heads, -1, layer.head_size)
            scores = queries @ keys.swapaxes(1, 2) * scale  # row, head, group, position
            visible = seen <= self.positions[rows, None, None, None]
            scores = np.where(visible, scores, -np.inf)
            weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
            weights /= weights.sum(axis=-1, keepdims=True)
            out[rows] = (weights @ values).reshape(len(rows), -1)
        return out

    def output_rows(self, x: Floats) -> Floats:
        spans = zip(self.spans, self.rows, strict=True)
        return np.concatenate([x[rows[len(rows) - span.outputs :]] for span, rows in spans])
