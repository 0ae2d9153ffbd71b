"""What the two kinds of head share. Modules have the names of the published checkpoints."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

HEAD_SIZE, ROPE_BASE, EPSILON = 64, 100000.0, 1e-5

KeysAndValues = tuple[Tensor, Tensor]


def linear(inputs: int, outputs: int, gain: float = 1.0) -> nn.Linear:
    module = nn.Linear(inputs, outputs, bias=False)
    nn.init.normal_(module.weight, std=gain * inputs**-0.5)
    return module


def norm(width: int) -> nn.RMSNorm:
    return nn.RMSNorm(width, EPSILON)


def hidden_size(width: int) -> int:
    return round(width * 8 / 3 / HEAD_SIZE) * HEAD_SIZE


def block_config(width: int) -> dict[str, Any]:
    return {
        "hidden_size": width,
        "intermediate_size": hidden_size(width),
        "num_attention_heads": width // HEAD_SIZE,
        "num_key_value_heads": width // HEAD_SIZE,
        "head_dim": HEAD_SIZE,
        "hidden_act": "silu",
        "rms_norm_eps": EPSILON,
        "rope_theta": ROPE_BASE,
    }


class Mix(nn.Module):
    """`fc`. The taps' channels differ in size by orders of magnitude, so it learns on even ones."""

    def __init__(self, sizes: Tensor, width: int) -> None:
        super().__init__()
        self.weight, self._sizes = linear(len(sizes), width, 0.5).weight, sizes

    def forward(self, taps: Tensor) -> Tensor:
        return functional.linear(taps / self._sizes, self.weight)

    def folded(self) -> Tensor:
        return self.weight / self._sizes


class FeedForward(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        hidden = hidden_size(width)
        self.gate_proj, self.up_proj = linear(width, hidden), linear(width, hidden)
        self.down_proj = linear(hidden, width, 0.3)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(functional.silu(self.gate_proj(x)) * self.up_proj(x))


class Attention(nn.Module):
    """Many drafts at once. Each sees the context before its anchor, and rows of its own."""

    def __init__(self, inputs: int, width: int, *, normed: bool) -> None:
        super().__init__()
        inner = width // HEAD_SIZE * HEAD_SIZE
        self.q_proj, self.k_proj, self.v_proj = (linear(inputs, inner) for _ in "qkv")
        self.o_proj = linear(inner, width, 0.7)
        self.q_norm, self.k_norm = (norm(HEAD_SIZE) if normed else nn.Identity() for _ in "qk")

    def stored(self, x: Tensor, positions: Tensor) -> KeysAndValues:
        keys = _rotated(self.k_norm(_heads(self.k_proj(x))), positions)
        return keys, _heads(self.v_proj(x))

    def forward(
        self,
        x: Tensor,  # [anchor, row, channel]
        positions: Tensor,  # [anchor, row]
        anchors: Tensor,
        context: KeysAndValues,  # [position, head, channel]
        own: KeysAndValues,  # [anchor, row, head, channel]
    ) -> Tensor:
        queries = _rotated(self.q_norm(_heads(self.q_proj(x))), positions) * HEAD_SIZE**-0.5
        unseen = torch.arange(length := len(context[0]), device=x.device) >= anchors[:, None]
        far = torch.einsum("arhc,phc->harp", queries, context[0])
        near = (queries[:, :, None] * own[0][:, None]).sum(-1).permute(3, 0, 1, 2)
        weights = torch.cat([far.masked_fill(unseen[:, None], -torch.inf), near], -1).softmax(-1)
        mixed = torch.einsum("harp,phc->arhc", weights[..., :length], context[1])
        shares = weights[..., length:].permute(1, 2, 3, 0)[..., None]
        return self.o_proj((mixed + (shares * own[1][:, None]).sum(2)).flatten(-2))


def _heads(x: Tensor) -> Tensor:
    return x.unflatten(-1, (-1, HEAD_SIZE))


def _rotated(x: Tensor, positions: Tensor) -> Tensor:
    rates = ROPE_BASE ** -(torch.arange(0, HEAD_SIZE, 2, device=x.device) / HEAD_SIZE)
    angles, (low, high) = positions[..., None, None] * rates, x.chunk(2, -1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)
