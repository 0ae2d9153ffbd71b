"""EAGLE3: one block that guesses a token at a time, from its own last output."""

from typing import Any

import torch
from torch import Tensor, nn

from features import Sample
from head import Head
from layers import Attention, FeedForward, norm
from target import Target


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.input_layernorm, self.hidden_norm = norm(width), norm(width)
        self.self_attn = Attention(2 * width, width, normed=False)
        self.post_attention_layernorm, self.mlp = norm(width), FeedForward(width)
        # The newest token reaches the output only through attention. With equal queries and keys
        # a row attends to itself from the start, and does not have to discover that first.
        self.self_attn.k_proj.weight.data.copy_(self.self_attn.q_proj.weight)

    def joined(self, embeddings: Tensor, features: Tensor) -> Tensor:
        return torch.cat([self.input_layernorm(embeddings), self.hidden_norm(features)], -1)


class Eagle3(Head):
    depth = 3

    def __init__(self, target: Target, example: Sample, vocabulary: Tensor) -> None:
        super().__init__(target, example, vocabulary)
        self.midlayer = _Block(self.width)

    def forward(self, sample: Sample, anchors: Tensor, depth: int) -> Tensor:
        block, attention, last = self.midlayer, self.midlayer.self_attn, len(sample.tokens) - 1
        # A position holds the target's features there, and the token that came of them.
        features = self.fc(sample.taps[:-1])
        joined = block.joined(self.embeddings[sample.tokens[1:]], features)
        context = attention.stored(joined, torch.arange(last, device=anchors.device))
        positions = anchors[:, None] - 1
        x, joined, states = features[positions], joined[positions], []
        own = context[0][positions][:, :0], context[1][positions][:, :0]
        for step in range(depth):
            if step:
                positions = positions + 1
                tokens = sample.tokens[(positions + 1).clamp(max=last)]
                joined = block.joined(self.embeddings[tokens], x)
                keys, values = attention.stored(joined, positions)
                own = torch.cat([own[0], keys], 1), torch.cat([own[1], values], 1)
            x = x + attention(joined, positions, anchors, context, own)
            x = x + block.mlp(block.post_attention_layernorm(x))
            states.append(x)
        return self.norm(torch.cat(states, 1))

    def lesson(self, sample: Sample, progress: float) -> tuple[Tensor, int, Tensor]:
        """Later steps build on the first, and cost as much each. So they are learnt last."""
        return sample.reply, 1 + (progress > 0.45) + (progress > 0.8), self.vocabulary

    def proposable(self) -> Tensor:
        return self.vocabulary

    def published(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        config = {
            "architectures": ["LlamaForCausalLMEagle3"],
            "model_type": "llama",
            "num_hidden_layers": 1,
            "draft_vocab_size": len(self.vocabulary),
            "eagle_aux_hidden_state_layer_ids": self.taps,
        }
        tokens = self.vocabulary.cpu()
        return config, {
            "lm_head.weight": self.output[tokens],
            "d2t": tokens - torch.arange(len(tokens)),
            "t2d": torch.isin(torch.arange(len(self.embeddings)), tokens),
        }
