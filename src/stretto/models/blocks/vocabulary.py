"""The embedding table and the output head, which many models tie."""

from stretto.backends.ops import Activation, Linear, Lookup, Ops, Rows
from stretto.models.projection import Projection, expand
from stretto.models.source import Source


class Embeddings:
    def __init__(self, source: Source, scale: float = 1.0) -> None:
        shape = source.vocabulary, source.width
        self._lookup = source.lookup
        self.table = source.tensor("token_embd.weight", *shape)
        self._low_ranks, self._scale = source.low_ranks("token_embd.weight", *shape), scale

    def __call__(self, ops: Ops[Rows]) -> Rows:
        x = ops.embed(self.table, self._lookup)
        for low_rank in self._low_ranks:
            x = low_rank.add_to_embeddings(ops, x)
        x = ops.scale(x, self._scale)
        return ops.inject(x) if self._lookup is Lookup.TOKEN else x  # a draft model is blind


class Logits:
    def __init__(self, source: Source, embeddings: Embeddings, scale: float = 1.0) -> None:
        shape = embeddings.table.shape
        if source.holds("output.weight"):
            head = source.projection("output", *shape)
        else:
            head = Projection(Linear(embeddings.table), source.low_ranks("output.weight", *shape))
        self._cap = source.number("final_logit_softcapping", 0.0)
        self._head = head.scaled(scale / (self._cap or 1))

    def __call__(self, ops: Ops[Rows], x: Rows) -> Rows:
        if self._cap:
            return ops.scale(expand(ops, x, Activation.TANH, self._head), self._cap)
        return self._head(ops, x)
