"""poolside's Laguna: gated attention, whose windowed blocks have their own heads and RoPE."""

from stretto.backends.ops import Activation, Ops, Rope, Rows
from stretto.models.blocks.attention import Attention, head_size, local_blocks, sliding_window
from stretto.models.blocks.decoder import Block, Decoder
from stretto.models.blocks.feed_forward import dense_or_experts
from stretto.models.blocks.rope import load_rope, local_rope
from stretto.models.projection import project
from stretto.models.source import Source


class _GatedAttention(Attention):
    def __init__(self, source: Source, block: int, rope: Rope, window: int) -> None:
        super().__init__(source, block, rope, window=window, normed=True)
        name, gates = f"blk.{block}.attn_gate", self.heads.queries
        if source.extent(f"{name}.weight", -2) != gates:  # one for each value, not each head
            gates *= rope.head_size
        self._gate = source.projection(name, gates, source.width)

    def __call__(self, ops: Ops[Rows], x: Rows) -> Rows:
        q, k, v, gate = project(ops, x, *self.inputs, self._gate)
        return ops.activate(gate, Activation.SOFTPLUS, self.attend(ops, q, k, v))


def laguna(source: Source) -> Decoder:
    size, is_local = head_size(source), local_blocks(source, period=4, global_first=True)
    # Early files do not say that the global blocks between windowed ones turn half of each head.
    rope = load_rope(source, size, adjacent=False, dimensions=size // 2 if any(is_local) else size)
    ropes = rope, local_rope(source, size)
    blocks = [
        Block(
            source,
            block,
            _GatedAttention(source, block, ropes[local], local * sliding_window(source)),
            dense_or_experts(source, block, sigmoid=True),
        )
        for block, local in enumerate(is_local)
    ]
    return Decoder(source, blocks)
