"""The arithmetic of the ops, on plain arrays."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stretto.backends.ops import Activation, DeltaLayer, Indices, Norm, Rope, Routing

Array = NDArray[Any]


def sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


def softmax(x: Array) -> Array:
    return np.asarray(np.exp(x - np.logaddexp.reduce(x, axis=-1, keepdims=True)))


def activate(activation: Activation, x: Array, factor: Array) -> Array:
    match activation:
        case Activation.SILU:
            x = x * sigmoid(x)
        case Activation.GELU:
            x = x / 2 * (1 + np.vectorize(math.erf, [np.float32])(x / 2**0.5))
        case Activation.GELU_TANH:
            x = x / 2 * (1 + np.tanh((2 / math.pi) ** 0.5 * (x + 0.044715 * x**3)))
        case Activation.SIGMOID:
            x = sigmoid(x)
        case Activation.SOFTPLUS:
            x = np.logaddexp(0, x)
        case Activation.TANH:
            x = np.tanh(x)
        case Activation.CLAMPED_SILU:
            x, factor = np.minimum(x, 7), np.clip(factor, -7, 7) + 1
            x = x * sigmoid(1.702 * x)
    return np.asarray(x * factor)


def normalize(x: Array, norm: Norm) -> Array:
    heads = x.reshape(-1, len(norm.weight))
    if norm.centered:
        heads = heads - heads.mean(axis=-1, keepdims=True)
    heads = heads / np.sqrt(np.mean(heads * heads, axis=-1, keepdims=True) + norm.epsilon)
    return np.reshape(heads * norm.weight + (0 if norm.bias is None else norm.bias), x.shape)


def rotate(x: Array, rope: Rope, places: Array, *, stretched: bool) -> Array:
    """One row, with its three coordinates."""
    frequencies = rope.stretched if stretched and rope.stretched is not None else rope.frequencies
    pairs, heads = np.arange(len(frequencies)), x.reshape(-1, rope.head_size).copy()
    first, second = (2 * pairs, 2 * pairs + 1) if rope.adjacent else (pairs, pairs + len(pairs))
    position = int(places[0])
    angles = places[list(rope.axes) or 0].astype(np.float32) * frequencies
    turned = (heads[:, first] + 1j * heads[:, second]) * np.exp(1j * angles)
    heads[:, first], heads[:, second] = turned.real * rope.magnitude, turned.imag * rope.magnitude
    return heads.ravel() * (1 + rope.growth * math.log1p(abs(position) // rope.growth_period))


def attend(queries: Array, keys: Array, values: Array, sinks: Array | None, biases: Array) -> Array:
    """One row, with its scale applied. Keys and values are (head, position, dimension)."""
    scores = queries.reshape(len(keys), -1, keys.shape[-1]) @ keys.swapaxes(1, 2) + biases
    if sinks is not None:
        scores = np.concatenate([scores, sinks.reshape(len(keys), -1, 1)], axis=-1)
    return np.ravel(softmax(scores)[..., : keys.shape[1]] @ values)


def delta_rule(
    state: Array, qkv: Array, decay: Array, strength: Array, layer: DeltaLayer
) -> tuple[Array, Array]:
    """One token's output, and the state after it, which is (head, key, value)."""
    value_width = len(state) * layer.value_size
    qk = qkv[:-value_width].reshape(2, -1, 1, layer.key_size)[:, layer.key_head_of]
    q, k = qk / np.sqrt(np.sum(qk * qk, axis=-1, keepdims=True) + 1e-6)
    v = qkv[-value_width:].reshape(len(state), 1, -1)
    state = state * np.exp(layer.rates * np.logaddexp(0, decay))[:, None, None]
    state = state + k.swapaxes(1, 2) * (v - k @ state) * sigmoid(strength)[:, None, None]
    return np.ravel(q @ state) * layer.key_size**-0.5, state


def route(logits: Array, routing: Routing) -> tuple[Indices, Array]:
    """Each token's experts, and their weights."""
    scores = sigmoid(logits) if routing.sigmoid else softmax(logits)
    ranks = scores + (0 if routing.bias is None else routing.bias)
    groups = ranks.reshape(len(ranks), routing.groups, ranks.shape[1] // routing.groups)
    merit = np.sort(groups)[..., -2 if routing.sigmoid else -1 :].sum(axis=-1)
    places = np.argsort(np.argsort(-merit, kind="stable"))
    ranks = np.where(places[..., None] < routing.used_groups, groups, -np.inf).reshape(ranks.shape)
    experts = np.argsort(-ranks, kind="stable")[:, : routing.used]
    weights = np.take_along_axis(scores, experts, axis=-1)
    if routing.normalized:
        weights /= weights.sum(axis=-1, keepdims=True) + 1e-20
    return experts, weights * routing.scales[experts]
