"""Gemma 4: blocks that share keys and values, an input for each block, and experts."""

from collections.abc import Iterator

import numpy as np

from stretto.backends.ops import Activation, Ops, PagedLayer, Rope, Rows
from stretto.models.blocks.attention import (
    Heads,
    attention_inputs,
    head_size,
    local_blocks,
    sliding_window,
)
from stretto.models.blocks.decoder import Decoder
from stretto.models.blocks.feed_forward import Experts
from stretto.models.blocks.norms import plain_rms_norm, rms_norm
from stretto.models.blocks.rope import load_rope, local_rope
from stretto.models.blocks.sandwich import SandwichBlock
from stretto.models.projection import project
from stretto.models.source import Source


class _Attention:
    """With a lender, it reads that block's keys and values and has none of its own."""

    def __init__(
        self, source: Source, block: int, rope: Rope, window: int, lender: PagedLayer | None
    ) -> None:
        (queries, keys), size, name = Heads.of(source, block), rope.head_size, f"blk.{block}.attn"
        has_values = any(source.holds(f"{name}_{part}.weight") for part in ("v", "qkv"))
        count = 1 if lender else 2 + has_values  # the key may be the value too
        self._inputs = attention_inputs(
            source, name, (queries * size, keys * size, keys * size), count
        )
        self.output = source.projection(f"{name}_output", source.width, queries * size)
        self._rope, self._query_norm = rope, rms_norm(source, f"{name}_q_norm", size)
        self.layer = lender or PagedLayer(
            keys, size, size, window, rope=rope, has_sights=bool(window)
        )
        if lender:
            if lender.heads != keys:
                raise source.file.corrupt(f"block {block} cannot share keys of another shape")
            source.skip(*(f"{name}_{part}.weight" for part in ("k", "v", "k_norm")))
            return
        self._key_norm = rms_norm(source, f"{name}_k_norm", size)
        self._value_norm = plain_rms_norm(source, size)

    def __call__(self, ops: Ops[Rows], x: Rows) -> Rows:
        q, *kv = project(ops, x, *self._inputs)
        q, fresh = ops.rotate(ops.normalize(q, self._query_norm), self._rope), None
        if kv:
            k = ops.rotate(ops.normalize(kv[0], self._key_norm), self._rope)
            fresh = k, ops.normalize(kv[-1], self._value_norm)
        return ops.attend(q, fresh, self.layer, 1.0)


class _Mixture:
    """Adds the experts' output to that of the dense network, each behind a norm."""

    def __init__(self, source: Source, block: int) -> None:
        self._experts = Experts(source, block, Activation.GELU_TANH)
        names = "post_ffw_norm_1", "pre_ffw_norm_2", "post_ffw_norm_2"
        self._norms = [rms_norm(source, f"blk.{block}.{name}") for name in names]
        scales = source.floats(f"blk.{block}.ffn_gate_inp.scale", source.width)
        self._router_norm = self._norms[0]._replace(weight=scales * source.width**-0.5)

    def __call__(self, ops: Ops[Rows], x: Rows, dense: Rows) -> Rows:
        after_dense, before, after = self._norms
        logits = self._experts.router(ops, ops.normalize(x, self._router_norm))
        mixed = self._experts.mix(ops, ops.normalize(x, before), logits)
        return ops.add(ops.normalize(dense, after_dense), ops.normalize(mixed, after))


class _BlockInputs:
    """A second, small embedding of the token for each block, which gates a detour."""

    def __init__(self, source: Source, size: int) -> None:
        self._lookup = source.lookup
        width, total = source.width, size * len(source.blocks)
        self._size = size
        self._table = source.tensor("per_layer_token_embd.weight", source.vocabulary, total)
        self._projection = source.projection("per_layer_model_proj", total, width).scaled(
            width**-0.5
        )
        self._norm = rms_norm(source, "per_layer_proj_norm", size)
        self._detours = [
            (
                source.projection(f"blk.{block}.inp_gate", size, width),
                source.projection(f"blk.{block}.proj", width, size),
                rms_norm(source, f"blk.{block}.post_norm"),
            )
            for block in source.blocks
        ]

    def embed(self, ops: Ops[Rows], x: Rows) -> Rows:
        own = ops.scale(ops.embed(self._table, self._lookup), self._size**0.5)
        return ops.scale(
            ops.add(own, ops.normalize(self._projection(ops, x), self._norm)), 0.5**0.5
        )

    def add(self, ops: Ops[Rows], x: Rows, inputs: Rows, block: int) -> Rows:
        gate, back, norm = self._detours[block]
        own = ops.columns([inputs], block * self._size + np.arange(self._size))
        gated = ops.activate(gate(ops, x), Activation.GELU_TANH, own)
        return ops.add(x, ops.normalize(back(ops, gated), norm))


class Gemma4(Decoder):
    def __init__(self, source: Source) -> None:
        super().__init__(source, [], embedding_scale=source.width**0.5)
        size = head_size(source)
        local_size = source.count("attention.key_length_swa", size)
        ropes = load_rope(source, size, adjacent=False), local_rope(source, local_size)
        self.last_whole = len(source.blocks) - source.amount("attention.shared_kv_layers") - 1
        self._blocks: list[SandwichBlock] = []
        self._scales: list[float] = []
        kept: dict[bool, PagedLayer] = {}
        for block, local in enumerate(local_blocks(source, period=6)):
            if block > self.last_whole and local not in kept:
                raise source.file.corrupt(f"block {block} has no keys to share")
            lender = kept[local] if block > self.last_whole else None
            attention = _Attention(
                source, block, ropes[local], local * sliding_window(source), lender
            )
            kept[local] = attention.layer
            routed = source.holds(f"blk.{block}.ffn_gate_inp.weight")
            mixture = _Mixture(source, block) if routed else None
            self._blocks.append(SandwichBlock(source, block, attention, mixture))
            scale = source.optional_floats(f"blk.{block}.layer_output_scale.weight", 1)
            self._scales.append(1.0 if scale is None else scale.item())
        input_size = source.amount("embedding_length_per_layer_input")
        self._inputs = _BlockInputs(source, input_size) if input_size else None

    def residuals(self, ops: Ops[Rows], *, whole: bool) -> Iterator[Rows]:
        yield (x := self.embeddings(ops))
        inputs = self._inputs.embed(ops, x) if self._inputs else x
        for index, (block, scale) in enumerate(zip(self._blocks, self._scales, strict=True)):
            # Later blocks keep nothing, so a prompt's other rows need not pass through them.
            last = index == self.last_whole and not whole
            x = block(ops, x, last=last)
            if self._inputs:
                inputs = ops.output_rows(inputs) if last else inputs
                x = self._inputs.add(ops, x, inputs, index)
            yield (x := self._steered(ops, ops.scale(x, scale), index))
