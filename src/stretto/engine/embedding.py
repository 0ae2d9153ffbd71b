"""One text's embedding or score, as it passes through the step loop."""

import numpy as np

from stretto.backends.ops import Floats
from stretto.core.batch import Span
from stretto.core.errors import ModelError
from stretto.engine.messages import Embedded, EmbeddingRequest, EmbeddingSink
from stretto.engine.model import Model
from stretto.engine.pooling import Pooler
from stretto.engine.sequence import Sequence


class Embedding:
    candidates_wanted = 0

    def __init__(
        self, request: EmbeddingRequest, sink: EmbeddingSink, model: Model, turn: int
    ) -> None:
        self.sink, causal = sink, model.layout.causal
        self._pooler = Pooler(model.pooling, model.wiring.head, causal=causal)
        every_row, stretched = (
            self._pooler.needs_every_row,
            len(request.prompt) > model.short_context,
        )
        # The cache has the keys and values of a prefix, but not its hidden states.
        # And past the resident tokens, it has those of context paging.
        is_paged = model.paging and len(request.prompt) > model.paging.tokens
        tenant = request.tenant if causal and not (every_row or is_paged) else None
        traits = request.traits._replace(embeds=True, stretched=stretched)
        self.sequence = Sequence(request.prompt, tenant, traits, every_row, turn)

    def absorb(self, span: Span, hidden: Floats) -> Embedded | None:
        """Take the hidden states of a span's output rows. Returns the ending after the last."""
        self._pooler.add(hidden, span.start)
        if self.sequence.pending:
            return None
        if not np.isfinite(rows := self._pooler.result()).all():
            raise ModelError("the model's output is not numbers; its file may be corrupt")
        return Embedded(rows)
