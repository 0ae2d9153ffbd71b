"""A conformer block: attention and a convolution, between two halves of a feed-forward step.

The back end computes the matrices. What mixes a row with the few before it is a thousandth of the
arithmetic, and NumPy does that between stages.
"""

import math
from collections.abc import Callable

import numpy as np

from stretto.backends.ops import Activation, Floats, Network, Ops, Rows, Stage
from stretto.models.audio.tower import AudioSource
from stretto.models.stages.chain import Chain, Pauses, chunks, through
from stretto.models.stages.parts import Dense, Mlp, Normalized, products

_SIGHT = 12  # rows that a query sees: its own, and those before it
_SCORE_CAP = 50
_SCORE_SCALE = 1 / math.log(2)
_KEY_SCALE = math.log(1 + math.e) / math.log(2)


class ConformerSource(AudioSource):
    @property
    def width(self) -> int:
        return self.extent("a.blk.0.ffn_norm.weight", -1)

    @property
    def epsilon(self) -> float:
        return 1e-6  # llama.cpp's files state another, which it does not use either


class _HalfStep:
    def __init__(self, source: AudioSource, name: str, suffix: str) -> None:
        matrices, width = (f"{name}.ffn_up{suffix}", f"{name}.ffn_down{suffix}"), source.width
        self._parts = (
            Normalized(source.norm(f"{name}.ffn_norm{suffix}")),
            Mlp(source, matrices, width, width, Activation.SILU),
            Normalized(source.norm(f"{name}.ffn_post_norm{suffix}")),
        )

    def __call__(self, ops: Ops[Rows], x: Rows) -> Rows:
        return ops.add(x, ops.scale(through(ops, x, self._parts), 0.5))


class _Attention:
    """Each distance has a key of its own, which is added to that of the row so far back."""

    def __init__(self, source: AudioSource, name: str) -> None:
        self._width, self._size = width, size = source.width, source.head_size
        if width % 2:
            raise source.file.corrupt(f"its audio encoder is {width} wide")
        self._inputs = [Dense.of(source, f"{name}.attn_{part}", width, width) for part in "qkv"]
        self._relative = source.tensor(f"{name}.attn_k_rel.weight", width, width)
        gains = source.floats(f"{name}.per_dim_scale.weight", size)
        self._gains = gains * np.float32(_SCORE_SCALE / size**0.5)
        self._before = Chain(width, Normalized(source.norm(f"{name}.attn_pre_norm")), self._joined)
        output = Dense.of(source, f"{name}.attn_out", width, width)
        self._after = Chain(width, output, Normalized(source.norm(f"{name}.attn_post_norm")))

    def load(self, stage: Callable[[Network], Stage]) -> None:
        angles = np.outer(np.arange(_SIGHT), np.geomspace(1, 1e-4, self._width // 2))
        waves = np.hstack([np.sin(angles), np.cos(angles)], dtype=np.float32)
        keys = np.einsum("di,oi->do", waves, self._relative.to_floats())
        self._distance_keys: Floats = keys.reshape(_SIGHT, -1, self._size)
        self._relative.release()
        self._before.load(stage)
        self._after.load(stage)

    def update(self, x: Floats) -> Pauses:
        joined = yield from self._before.of(x, 3 * self._width)
        joined = np.pad(joined, ((_SIGHT - 1, 0), (0, 0))).reshape(-1, 3, *self._heads)
        mixed = np.empty_like(x)
        for chunk in chunks(len(x)):
            mixed[chunk] = self._mixed(joined[chunk.start : chunk.stop + _SIGHT - 1], chunk)
            yield
        x += yield from self._after.of(mixed, self._width)

    @property
    def _heads(self) -> tuple[int, int]:
        return self._width // self._size, self._size

    def _joined(self, ops: Ops[Rows], x: Rows) -> Rows:
        return ops.columns(products(ops, x, self._inputs), np.arange(3 * self._width))

    def _mixed(self, joined: Floats, chunk: slice) -> Floats:
        """`joined` begins with the rows that the chunk's first one sees."""
        queries, keys = joined[_SIGHT - 1 :, 0] * self._gains, joined[:, 1] * _KEY_SCALE
        back = [slice(_SIGHT - 1 - distance, len(joined) - distance) for distance in range(_SIGHT)]
        pairs = zip(back, self._distance_keys, strict=True)
        scores = np.stack([np.einsum("rhd,rhd->rh", queries, keys[at] + own) for at, own in pairs])
        weights = np.exp(_SCORE_CAP * np.tanh(scores / _SCORE_CAP))  # capped, so it cannot overflow
        weights[np.arange(_SIGHT)[:, None] > np.arange(chunk.start, chunk.stop)] = 0
        weights /= weights.sum(axis=0)
        mixed = np.zeros_like(queries)
        for at, weight in zip(back, weights, strict=True):
            mixed += weight[:, :, None] * joined[at, 2]
        return mixed.reshape(len(queries), -1)


class _Convolution:
    """Causal, and of each channel by itself."""

    def __init__(self, source: AudioSource, name: str) -> None:
        self._width = width = source.width
        taps = source.floats(
            f"{name}.conv_dw.weight", width, source.extent(f"{name}.conv_dw.weight", -1)
        )
        self._taps = np.ascontiguousarray(taps.T)
        # llama.cpp's conv_norm comes first, and its norm_conv follows the convolution.
        first, second = (Normalized(source.norm(f"{name}.{n}")) for n in ("conv_norm", "norm_conv"))
        doubling = Dense.of(source, f"{name}.conv_pw1", 2 * width, width)
        self._before = Chain(width, first, doubling, self._gated)
        self._after = Chain(
            width, second, _silu, Dense.of(source, f"{name}.conv_pw2", width, width)
        )

    def load(self, stage: Callable[[Network], Stage]) -> None:
        self._before.load(stage)
        self._after.load(stage)

    def update(self, x: Floats) -> Pauses:
        gated = yield from self._before.of(x, self._width)
        padded, mixed = np.pad(gated, ((len(self._taps) - 1, 0), (0, 0))), np.zeros_like(x)
        for first, tap in enumerate(self._taps):
            mixed += tap * padded[first : first + len(x)]
        x += yield from self._after.of(mixed, self._width)

    def _gated(self, ops: Ops[Rows], x: Rows) -> Rows:
        values, gates = (ops.columns([x], own) for own in np.arange(2 * self._width).reshape(2, -1))
        return ops.activate(gates, Activation.SIGMOID, values)


class ConformerBlock:
    def __init__(self, source: AudioSource, name: str) -> None:
        last_norm = Normalized(source.norm(f"{name}.ln2"))
        self._first = Chain(source.width, _HalfStep(source, name, ""))
        self._attention, self._convolution = _Attention(source, name), _Convolution(source, name)
        self._last = Chain(source.width, _HalfStep(source, name, "_1"), last_norm)

    def load(self, stage: Callable[[Network], Stage]) -> None:
        for part in self._first, self._attention, self._convolution, self._last:
            part.load(stage)

    def update(self, x: Floats) -> Pauses:
        yield from self._first.over(x, x)
        yield from self._attention.update(x)
        yield from self._convolution.update(x)
        yield from self._last.over(x, x)


def _silu(ops: Ops[Rows], x: Rows) -> Rows:
    return ops.activate(x, Activation.SILU)
