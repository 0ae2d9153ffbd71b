"""What most language models have in common: their parameters, and the names of their tensors."""

from stretto.weights.convert.config import Assumed, ExpertsConfig, ModelConfig, UnsupportedError
from stretto.weights.convert.family import Parameters
from stretto.weights.convert.layout import Layout, Names, Part, Renames
from stretto.weights.convert.prediction import prediction_names
from stretto.weights.convert.rope import rope_parameters
from stretto.weights.convert.steps import Rows, Step, half

SILU: Assumed = {"hidden_act": ("silu", "swish")}

ATTENTION: Names = {
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    "self_attn.o_proj": "attn_output",
}
_PARTS = "gate", "up", "down"
DENSE: Names = {f"mlp.{part}_proj": f"ffn_{part}" for part in _PARTS}
EXPERTS: Names = {
    "mlp.gate": "ffn_gate_inp",
    "mlp.gate.e_score_correction_bias": "exp_probs_b.bias",
    **{f"mlp.experts.{part}_proj": f"ffn_{part}_exps" for part in _PARTS},
    "mlp.experts.gate_up_proj": (
        Part("ffn_gate_exps", Rows(half(0))),
        Part("ffn_up_exps", Rows(half(1))),
    ),
    **{f"mlp.shared_experts.{part}_proj": f"ffn_{part}_shexp" for part in _PARTS},
    "mlp.shared_expert_gate": "ffn_gate_inp_shexp",
}

_RENAMES: Renames = (
    # Inside a multimodal model, or without a head.
    (r"^(model\.)?(language|text)_model\.(model\.)?", ""),
    (r"^(?=(layers|norm|embed_tokens\w*|per_layer\w*)\.)", "model."),
    # Mixtral's and Granite's words for experts.
    (r"\.block_sparse_moe\.", ".mlp."),
    (r"\.w1\.", ".gate_proj."),
    (r"\.w2\.", ".down_proj."),
    (r"\.w3\.", ".up_proj."),
    (r"\.input_linear\.", ".experts.gate_up_proj."),
    (r"\.output_linear\.", ".experts.down_proj."),
    (r"\.mlp\.router(\.layer)?\.", ".mlp.gate."),
    (r"(?<=\.experts)\.(gate_up|down)_proj$", r".\1_proj.weight"),
    (r"\.shared_expert\.", ".shared_experts."),
    (r"\.experts\.e_score_correction_bias", ".gate.e_score_correction_bias"),
)


def decoder_layout(
    in_every_block: Names,
    in_some_blocks: Names | None = None,
    *,
    second_norm: str = "ffn_norm",
    norm_steps: tuple[Step, ...] = (),
    outside: Names | None = None,
    predicts_further: bool = False,
) -> Layout:
    """Adds the embeddings, the head and the usual norms."""
    ends = {"model.embed_tokens": "token_embd", "lm_head": "output"}
    norms = {
        "input_layernorm": Part("attn_norm", *norm_steps),
        "post_attention_layernorm": Part(second_norm, *norm_steps),
    }
    return Layout(
        "model.layers",
        {**ends, "model.norm": Part("output_norm", *norm_steps), **(outside or {})},
        {**norms, **in_every_block},
        in_some_blocks or {},
        _RENAMES,
        in_further_blocks=prediction_names(*norm_steps) if predicts_further else {},
    )


def head_norms(*steps: Step) -> Names:
    return {f"self_attn.{part}_norm": Part(f"attn_{part}_norm", *steps) for part in "qk"}


def decoder_parameters(config: ModelConfig, *, partial_rope: bool = False) -> Parameters:
    """`partial_rope` says whether the family can leave a part of each head unturned."""
    if not partial_rope and config.rotary_fraction != 1:
        raise UnsupportedError(f"partial_rotary_factor = {config.rotary_fraction}")
    return rope_parameters(config) | {
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "vocab_size": config.vocab_size,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.key_heads,
        "attention.key_length": config.head_size,
        "attention.value_length": config.head_size,
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "attention.causal": None if config.is_causal else False,
    }


def expert_parameters(config: ExpertsConfig) -> Parameters:
    return {
        "expert_count": config.num_experts,
        "expert_used_count": config.num_experts_per_tok,
        "expert_feed_forward_length": config.moe_intermediate_size,
        "expert_shared_feed_forward_length": config.shared_expert_intermediate_size,
    }


def window_parameters(
    config: ModelConfig, usual: list[bool] | None = None, period: int = 0
) -> Parameters:
    """`usual` is which layers have the window if the config does not list them; by default, all.

    A reader too takes it that all do, or with a period, all but the last of each.
    """
    local = config.layers_of_type("sliding_attention", usual or [True for _ in config.layers])
    if not config.sliding_window or not (any(local) or period):
        return {}
    assumed = local == config.all_but_every(period or len(local) + 1)
    return {
        "attention.sliding_window": config.sliding_window,
        # llama.cpp reads only a period here, for most families.
        "attention.sliding_window_pattern": None if assumed else config.period_of(local) or local,
    }
