"""Gated DeltaNet, the recurrent mixer of Qwen3-Next and Qwen3.5."""

import numpy as np

from stretto.backends.ops import Activation, DeltaLayer, Indices, Ops, Rows
from stretto.models.blocks.columns import by_head
from stretto.models.blocks.norms import rms_norm
from stretto.models.projection import Projection, project
from stretto.models.source import Source


class DeltaNet:
    """Qwen3.5's files deal value heads out to the key heads in turn. Qwen3-Next's keep a key
    head's together, and fuse some inputs key head by key head.
    """

    def __init__(self, source: Source, block: int, *, together: bool) -> None:
        name, width = f"blk.{block}", source.width
        key_heads, heads = source.count("ssm.group_count"), source.count("ssm.time_step_rank")
        key_size, values = source.count("ssm.state_size"), source.count("ssm.inner_size")
        if heads % key_heads or values % heads:
            raise source.file.corrupt(f"{heads} value heads do not fit {key_heads} key heads")
        keys, group = key_heads * key_size, heads // key_heads
        self._taps = source.tensor(
            f"{name}.ssm_conv1d.weight", 2 * keys + values, source.count("ssm.conv_kernel")
        )
        self._norm = rms_norm(source, f"{name}.ssm_norm", values // heads)
        self.output = source.projection(f"{name}.ssm_out", width, values)
        rates, offsets = (source.floats(f"{name}.{n}", heads) for n in ("ssm_a", "ssm_dt.bias"))
        key_head_of = [head // group if together else head % key_heads for head in range(heads)]
        self._layer = DeltaLayer(key_size, values // heads, key_head_of, rates)

        # The products, and which columns of which are qkv, the gate, strengths and decays.
        self._inputs: list[Projection] = []
        self._parts: list[tuple[int, Indices | None]] = []

        def add(tensor: str, outputs: int, *columns: Indices) -> None:
            self._parts += [(len(self._inputs), each) for each in columns or [None]]
            self._inputs.append(source.projection(f"{name}.{tensor}", outputs, width))

        if source.holds(f"{name}.ssm_in.weight"):
            *qkv, gate = by_head(key_heads, key_size, key_size, *[values // key_heads] * 2)
            add("ssm_in", 2 * (keys + values), np.concatenate(qkv), gate)
        else:
            add("attn_qkv", 2 * keys + values)
            add("attn_gate", values)
        if together:
            strengths, decays = by_head(key_heads, group, group)
            add("ssm_ba", 2 * heads, strengths, decays)
            offsets, decay_offsets = np.zeros(2 * heads, np.float32), offsets
            offsets[decays] = decay_offsets
        else:
            add("ssm_beta", heads)
            add("ssm_alpha", heads)
        self._inputs[-1] = self._inputs[-1].biased(offsets)

    def __call__(self, ops: Ops[Rows], x: Rows) -> Rows:
        products = project(ops, x, *self._inputs)
        qkv, gate, strengths, decays = (
            products[index] if columns is None else ops.columns([products[index]], columns)
            for index, columns in self._parts
        )
        read = ops.delta_rule(ops.convolve(qkv, self._taps), decays, strengths, self._layer)
        return ops.activate(gate, Activation.SILU, ops.normalize(read, self._norm))
