"""Models of random weights, in the shapes of real ones."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stretto.weights.model_file import ModelFile

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.models import TINY, write_gguf
from support.weights import random_weights

CONTEXT = 20_480
DELTA_SIZE = 128  # of a recurrent head
ATTENTION_INTERVAL = 4  # in a hybrid
ROUTER_SKEW = 0.25  # the logit of the nth expert is scaled by n to minus this power


class Shape(NamedTuple):
    name: str
    family: str
    blocks: int
    width: int
    hidden: int
    heads: int
    key_heads: int
    head_size: int
    vocabulary: int
    experts: int = 0
    used_experts: int = 0
    delta_heads: int = 0
    is_tied: bool = False


LLAMA = Shape("Llama-3-8B", "llama", 32, 4096, 14336, 32, 8, 128, 128_256)
HYBRID = Shape(
    "Qwen3.5-0.8B", "qwen35", 24, 1024, 3584, 8, 2, 256, 248_320, delta_heads=16, is_tied=True
)
MIXTURE = Shape(
    "Qwen3-30B-A3B", "qwen3moe", 48, 2048, 768, 32, 4, 128, 151_936, experts=128, used_experts=8
)


def random_model(folder: Path, shape: Shape, kind: str) -> Path:
    path, weights = folder / f"{shape.name}-{kind}.gguf", Weights(shape, kind)
    return write_gguf(path, tokenizer_keys(shape.vocabulary) | model_keys(shape), weights.tensors)


class Weights:
    """For Q4_K_M, the matrices take about the formats that llama-quantize gives them."""

    def __init__(self, shape: Shape, kind: str) -> None:
        self._shape, self._kind, self._rng = shape, kind, np.random.default_rng(0)
        self.tensors: dict[str, Any] = {}
        table = shape.vocabulary, shape.width
        # With the head's period, a reply would go round a few tokens, and so a few experts.
        self._matrix("token_embd", *table, is_finer=shape.is_tied, period=1021)
        if not shape.is_tied:
            self._matrix("output", *table, is_finer=True)
        self._norm("output_norm", shape.width)
        for block in range(shape.blocks):
            name, edge = f"blk.{block}", shape.blocks // 8
            is_finer = not edge <= block < shape.blocks - edge or (block - edge) % 3 == 2
            self._norm(f"{name}.attn_norm", shape.width)
            if shape.delta_heads and (block + 1) % ATTENTION_INTERVAL:
                self._delta_net(name)
            else:
                self._attention(name, is_finer=is_finer)
            self._feed_forward(name, is_finer=is_finer)

    def _attention(self, name: str, *, is_finer: bool) -> None:
        shape = self._shape
        queries, keys = shape.heads * shape.head_size, shape.key_heads * shape.head_size
        gates = queries if shape.delta_heads else 0
        self._matrix(f"{name}.attn_q", queries + gates, shape.width)
        self._matrix(f"{name}.attn_k", keys, shape.width)
        self._matrix(f"{name}.attn_v", keys, shape.width, is_finer=is_finer)
        self._matrix(f"{name}.attn_output", shape.width, queries)
        if shape.family != "llama":
            self._norm(f"{name}.attn_q_norm", shape.head_size)
            self._norm(f"{name}.attn_k_norm", shape.head_size)

    def _delta_net(self, name: str) -> None:
        width, heads = self._shape.width, self._shape.delta_heads
        inner = heads * DELTA_SIZE
        outputs = {"attn_qkv": 3 * inner, "attn_gate": inner, "ssm_alpha": heads, "ssm_beta": heads}
        for part, rows in outputs.items():
            self._matrix(f"{name}.{part}", rows, width)
        self._matrix(f"{name}.ssm_out", width, inner)
        self._norm(f"{name}.ssm_norm", DELTA_SIZE)
        self.tensors[f"{name}.ssm_conv1d.weight"] = self._rng.normal(0, 0.5, (3 * inner, 4))
        self.tensors[f"{name}.ssm_a"] = -self._rng.uniform(0.1, 1, heads)
        self.tensors[f"{name}.ssm_dt.bias"] = np.zeros(heads)

    def _feed_forward(self, name: str, *, is_finer: bool) -> None:
        shape = self._shape
        width, hidden = shape.width, shape.hidden
        self._norm(f"{name}.{'post_attention' if shape.delta_heads else 'ffn'}_norm", width)
        ending, stack = ("_exps", [shape.experts]) if shape.experts else ("", [])
        self._matrix(f"{name}.ffn_gate{ending}", *stack, hidden, width)
        self._matrix(f"{name}.ffn_up{ending}", *stack, hidden, width)
        self._matrix(f"{name}.ffn_down{ending}", *stack, width, hidden, is_finer=is_finer)
        if shape.experts:
            scales = (self._rng.permutation(shape.experts) + 1.0) ** -ROUTER_SKEW
            router = self._rng.normal(0, width**-0.5, (shape.experts, width))
            self.tensors[f"{name}.ffn_gate_inp.weight"] = router * scales[:, None]

    def _matrix(self, name: str, *sizes: int, is_finer: bool = False, period: int = 64) -> None:
        """Its rows repeat, since drawing them all would take minutes."""
        *rows, columns = sizes
        kind = ("Q6_K" if is_finer else "Q4_K") if self._kind == "Q4_K_M" else self._kind
        data, form = random_weights(self._rng, period, columns, kind)
        self.tensors[f"{name}.weight"] = np.resize(data, (*rows, data.shape[1])), form

    def _norm(self, name: str, width: int) -> None:
        self.tensors[f"{name}.weight"] = np.ones(width)


def tokenizer_keys(size: int) -> dict[str, Any]:
    keys = {k: v for k, v in ModelFile.open(TINY).metadata.items() if k.startswith("tokenizer.")}
    tokens, types = "tokenizer.ggml.tokens", "tokenizer.ggml.token_type"
    added = [f"_{token}_" for token in range(len(keys[tokens]), size)]
    return keys | {tokens: [*keys[tokens], *added], types: [*keys[types], *[1] * len(added)]}


def model_keys(shape: Shape) -> dict[str, Any]:
    keys: dict[str, Any] = {
        "block_count": shape.blocks,
        "context_length": CONTEXT,
        "embedding_length": shape.width,
        "feed_forward_length": shape.hidden,
        "attention.head_count": shape.heads,
        "attention.head_count_kv": shape.key_heads,
        "attention.key_length": shape.head_size,
        "attention.value_length": shape.head_size,
        "attention.layer_norm_rms_epsilon": 1e-5,
    }
    if shape.experts:
        keys |= {
            "expert_count": shape.experts,
            "expert_used_count": shape.used_experts,
            "expert_feed_forward_length": shape.hidden,
        }
    if shape.delta_heads:
        keys |= {
            "rope.dimension_count": 64,
            "rope.dimension_sections": [11, 11, 10, 0],
            "ssm.conv_kernel": 4,
            "ssm.state_size": DELTA_SIZE,
            "ssm.group_count": shape.delta_heads,
            "ssm.time_step_rank": shape.delta_heads,
            "ssm.inner_size": shape.delta_heads * DELTA_SIZE,
        }
    named = {f"{shape.family}.{key}": value for key, value in keys.items()}
    return {"general.architecture": shape.family, **named}
