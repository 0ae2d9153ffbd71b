"""Gemma 4: two shapes of attention, shared keys, an input for each block, and experts."""

from pydantic import ConfigDict, PositiveFloat

from stretto.core.fields import Fields
from stretto.weights.convert.config import Amount, Count, ModelConfig, UnsupportedError
from stretto.weights.convert.decoder import (
    ATTENTION,
    DENSE,
    decoder_layout,
    decoder_parameters,
    head_norms,
)
from stretto.weights.convert.family import Family, Parameters, sizes
from stretto.weights.convert.layout import Layout
from stretto.weights.convert.rope import local_rope_parameters


class _Layer(Fields):
    model_config = ConfigDict(extra="forbid")

    head_dim: Count | None = None
    num_key_value_heads: Count | None = None


class _Config(ModelConfig):
    # Newer files give the global layers' heads layer by layer.
    per_layer_config: dict[int, _Layer] | None = None
    global_head_dim: Count = 512
    num_global_key_value_heads: Count | None = None
    attention_k_eq_v: bool = False
    num_kv_shared_layers: Amount = 0
    use_double_wide_mlp: bool = False
    hidden_size_per_layer_input: Amount = 0
    final_logit_softcapping: PositiveFloat | None = None
    enable_moe_block: bool = False
    num_experts: Count | None = None
    top_k_experts: Count | None = None
    moe_intermediate_size: Count | None = None

    @property
    def local(self) -> list[bool]:
        """The last layer is global whatever the config says."""
        return [*self.layers_of_type("sliding_attention", self.all_but_every(6))[:-1], False]

    @property
    def heads(self) -> list[tuple[int, int]]:
        """Each layer's number of key heads, and their size."""
        changes = self.per_layer_config
        if changes is None:
            keys = self.num_global_key_value_heads if self.attention_k_eq_v else None
            change = _Layer(head_dim=self.global_head_dim, num_key_value_heads=keys)
            changes = {layer: change for layer, local in enumerate(self.local) if not local}
        layers = (changes.get(layer, _Layer()) for layer in self.layers)
        return [
            (own.num_key_value_heads or self.key_heads, own.head_dim or self.head_size)
            for own in layers
        ]

    @property
    def rotary_size(self) -> int:
        """Proportional RoPE spans the whole head, and stills some pairs through their divisors."""
        size = self.heads[-1][1]
        return size if self.rope.rope_type == "proportional" else int(size * self.rotary_fraction)


def _parameters(config: _Config) -> Parameters:
    keys, head_sizes = map(list, zip(*config.heads, strict=True))
    if head_sizes != [config.head_size if local else head_sizes[-1] for local in config.local]:
        raise UnsupportedError("a head_dim that differs among layers of one type")
    parameters = decoder_parameters(config, partial_rope=True) | local_rope_parameters(config)
    parameters |= {
        "attention.head_count_kv": keys if len(set(keys)) > 1 else keys[0],
        "attention.key_length": head_sizes[-1],
        "attention.value_length": head_sizes[-1],
        "attention.key_length_swa": config.head_size,
        "attention.value_length_swa": config.head_size,
        "attention.sliding_window": config.sliding_window,
        "attention.sliding_window_pattern": config.local,
        "attention.shared_kv_layers": config.num_kv_shared_layers,
        "embedding_length_per_layer_input": config.hidden_size_per_layer_input,
        "final_logit_softcapping": config.final_logit_softcapping,
    }
    if config.use_double_wide_mlp and (hidden := config.intermediate_size):
        keepers = config.num_hidden_layers - config.num_kv_shared_layers
        parameters["feed_forward_length"] = [hidden * (1 + (n >= keepers)) for n in config.layers]
    if config.enable_moe_block:
        parameters |= {
            "expert_count": config.num_experts,
            "expert_used_count": config.top_k_experts,
            "expert_feed_forward_length": config.moe_intermediate_size,
        }
    return parameters


def _layout(_: Parameters) -> Layout:
    always = {
        **DENSE,
        "pre_feedforward_layernorm": "ffn_norm",
        "post_feedforward_layernorm": "post_ffw_norm",
    }
    sometimes = {
        **ATTENTION,
        **head_norms(),
        "layer_scalar": "layer_output_scale.weight",
        "per_layer_input_gate": "inp_gate",
        "per_layer_projection": "proj",
        "post_per_layer_input_norm": "post_norm",
        "router.proj": "ffn_gate_inp",
        "router.scale": "ffn_gate_inp.scale",
        "router.per_expert_scale": "ffn_down_exps.scale",
        **{
            f"experts.{part}_proj": f"ffn_{part}_exps" for part in ("gate_up", "gate", "up", "down")
        },
        "post_feedforward_layernorm_1": "post_ffw_norm_1",
        "pre_feedforward_layernorm_2": "pre_ffw_norm_2",
        "post_feedforward_layernorm_2": "post_ffw_norm_2",
    }
    outside = {
        "model.embed_tokens_per_layer": "per_layer_token_embd",
        "model.per_layer_model_projection": "per_layer_model_proj",
        "model.per_layer_projection_norm": "per_layer_proj_norm",
    }
    return decoder_layout(always, sometimes, second_norm="post_attention_norm", outside=outside)


_DEFAULTS = sizes(262144, 2304, 9216, 30, 8, 131072) | {
    "num_key_value_heads": 4,
    "head_dim": 256,
    "sliding_window": 512,
    "hidden_size_per_layer_input": 256,
    "tie_word_embeddings": True,
    "rope_parameters": {
        "full_attention": {
            "rope_type": "proportional",
            "partial_rotary_factor": 0.25,
            "rope_theta": 1e6,
        }
    },
}
_ASSUMED = {
    "hidden_activation": ("gelu_pytorch_tanh",),
    "use_bidirectional_attention": ("vision", False),
}
_SYNONYMS = {"expert_intermediate_size": "moe_intermediate_size"}

GEMMA4 = Family("gemma4", _Config, _parameters, _layout, _DEFAULTS, _ASSUMED, _SYNONYMS)
