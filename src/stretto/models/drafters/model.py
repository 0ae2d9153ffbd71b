"""A small model with the target's vocabulary."""

from stretto.backends.ops import Ops, Rows
from stretto.models.blocks.decoder import Decoder
from stretto.models.drafters.network import DraftNetwork
from stretto.models.source import Source


class DraftModel(DraftNetwork):
    type = "draft-simple"

    def __init__(self, source: Source, target: Decoder, own: Decoder) -> None:
        super().__init__(source, target)
        self._own = own

    def follow(self, ops: Ops[Rows]) -> Rows:
        list(self._own.residuals(ops, whole=False))
        return self._target.forward(ops)

    def forward(self, ops: Ops[Rows]) -> Rows:
        return self._own.forward(ops)
