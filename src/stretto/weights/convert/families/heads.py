"""What the heads that draft for another model have in common."""

import re
from collections.abc import Mapping
from dataclasses import replace

from stretto.core.errors import ModelError
from stretto.weights.convert.checkpoint import Checkpoint
from stretto.weights.convert.config import ModelConfig
from stretto.weights.convert.decoder import ATTENTION, DENSE, decoder_layout
from stretto.weights.convert.layout import Layout, Names
from stretto.weights.convert.plan import EMBEDDINGS, HEAD
from stretto.weights.convert.tensors import Tensors

Shapes = Mapping[str, tuple[int, ...]]  # by module, as GGUF names it inside or outside a block

_RENAMES = (
    (r"^(model\.)?midlayer\.", "layers.0."),
    (r"^model\.(?=(fc|hidden_norm|input_norm|lm_head)\.)", ""),
)


def head_layout(in_every_block: Names, outside: Names, skipped: str = "") -> Layout:
    layout = decoder_layout(
        {**ATTENTION, **DENSE, **in_every_block}, outside={"fc": "fc", **outside}
    )
    return replace(layout, renames=(*_RENAMES, *layout.renames), skipped=skipped)


def usual_shapes(config: ModelConfig, attention_inputs: int) -> Shapes:
    width, hidden, size = config.hidden_size, config.intermediate_size or 0, config.head_size
    queries, keys = config.num_attention_heads * size, config.key_heads * size
    return {
        **dict.fromkeys(("attn_norm", "attn_norm_2", "ffn_norm", "output_norm"), (width,)),
        **dict.fromkeys(("attn_q_norm", "attn_k_norm"), (size,)),
        **dict.fromkeys(("attn_k", "attn_v"), (keys, attention_inputs)),
        **dict.fromkeys(("ffn_gate", "ffn_up"), (hidden, width)),
        **dict.fromkeys(("token_embd", "output"), (config.vocab_size, width)),
        "attn_q": (queries, attention_inputs),
        "attn_output": (width, queries),
        "ffn_down": (width, hidden),
    }


def check_tensors(checkpoint: Checkpoint, tensors: Tensors, shapes: Shapes, norm: str = "") -> None:
    """`norm` is the checkpoint's name for the norm beside `fc`, if the head must have one."""
    required = {"fc": "fc", "norm": "output_norm", norm: "enc.output_norm"}
    for source, module in required.items():
        if source and f"{module}.weight" not in tensors:
            raise checkpoint.lacks(f"{source}.weight")
    for name, tensor in tensors.items():
        module, _, kind = re.sub(r"^blk\.\d+\.", "", name).rpartition(".")
        wanted = shapes.get(module, tensor.shape)[: 1 if kind == "bias" else None]
        if tensor.shape != wanted:
            title = {EMBEDDINGS: "embed_tokens.weight", HEAD: "lm_head.weight"}.get(name, name)
            raise ModelError(
                f"{checkpoint.folder}: {title} has the shape {tensor.shape}, and config.json "
                f"calls for {wanted}; download it again"
            )
