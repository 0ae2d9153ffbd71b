"""DFlash: a few blocks that fill in a run of masks in one pass."""

from typing import Any

import torch
from torch import Tensor, nn

from features import Sample
from head import Head
from layers import Attention, FeedForward, norm
from target import Target

_LAYERS = 2


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.input_layernorm, self.self_attn = norm(width), Attention(width, width, normed=True)
        self.post_attention_layernorm, self.mlp = norm(width), FeedForward(width)


class DFlash(Head):
    depth = 7

    def __init__(self, target: Target, example: Sample, vocabulary: Tensor) -> None:
        super().__init__(target, example, vocabulary)
        self.hidden_norm = norm(self.width)
        self.layers = nn.ModuleList(_Block(self.width) for _ in range(_LAYERS))
        self._target_layers = target.config.num_hidden_layers
        # Any token that text hardly has will do, and a vocabulary ends with its rarest.
        self._mask = len(self.embeddings) - 1

    def forward(self, sample: Sample, anchors: Tensor, depth: int) -> Tensor:
        context = self.hidden_norm(self.fc(sample.taps))
        earlier = torch.arange(len(context), device=anchors.device)
        positions = anchors[:, None] + torch.arange(1 + self.depth, device=anchors.device)
        tokens = torch.full_like(positions, self._mask)
        tokens[:, 0] = sample.tokens[anchors]
        x = self.embeddings[tokens]
        for block in self.layers:
            attention, normed = block.self_attn, block.input_layernorm(x)
            stored = attention.stored(context, earlier), attention.stored(normed, positions)
            x = x + attention(normed, positions, anchors, *stored)
            x = x + block.mlp(block.post_attention_layernorm(x))
        return self.norm(x[:, 1 : 1 + depth])

    def lesson(self, sample: Sample, progress: float) -> tuple[Tensor, int, Tensor]:
        """It drafts from the whole vocabulary, so each lesson has some of the rare tokens too."""
        anchors = sample.reply[torch.randperm(len(sample.reply))[:: self.depth // 2]]
        rare = torch.randint(len(self.output), [len(self.vocabulary) // 8], device=anchors.device)
        return anchors, self.depth, torch.cat([self.vocabulary, rare]).unique()

    def proposable(self) -> Tensor:
        return torch.arange(len(self.output), device=self.output.device)

    def published(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        outputs = [layer - 1 for layer in self.taps]
        return {
            "architectures": ["DFlashDraftModel"],
            "model_type": "qwen3",
            "num_hidden_layers": _LAYERS,
            "num_target_layers": self._target_layers,
            "block_size": 1 + self.depth,
            "dflash_config": {"target_layer_ids": outputs, "mask_token_id": self._mask},
        }, {}
