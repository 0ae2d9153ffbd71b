"""What the converter needs to know about a projector, and what most of them have in common."""

from collections.abc import Callable
from dataclasses import dataclass, field

from stretto.weights.convert.checkpoint import Checkpoint
from stretto.weights.convert.config import Assumed, check_assumed, encoder_keys
from stretto.weights.convert.family import Parameters
from stretto.weights.convert.layout import Layout, Names, Renames
from stretto.weights.convert.tensors import Tensors
from stretto.weights.convert.text_files import Json
from stretto.weights.convert.vision.config import VisionConfig

TANH = "gelu_pytorch_tanh"

# The towers' tensors lose their prefix, and what follows a tower gets "mm.".
TOWER = r"^(model\.)?(visual|vision_tower|vision_model)\.(vision_model\.)?"
CONNECTOR = (
    r"^(model\.)?(multi_modal_projector|connector|embed_vision)\.|^(model\.)?(?=image_newline$)"
)
_RENAMES: Renames = (
    (TOWER, ""),
    (CONNECTOR, "mm."),
    (r"^(encoder\.layers?|transformer\.layers|blocks)\.", "layers."),
    (r"\.linear\.weight$", ".weight"),
)

_SYNONYMS = {
    "depth": "num_hidden_layers",
    "num_heads": "num_attention_heads",
    "hidden_activation": "hidden_act",
    "rms_norm_eps": "layer_norm_eps",
}
_OF_THE_WHOLE_MODEL = (
    *("scale_factor", "spatial_merge_size", "mm_tokens_per_image", "downsample_ratio"),
    *("vision_feature_layer", "vision_feature_select_strategy", "projector_hidden_act"),
)
_ALWAYS_ASSUMED = {
    "projector_hidden_act": ("gelu",),
    "num_channels": (3,),
    "in_channels": (3,),
    "temporal_patch_size": (2,),
}


@dataclass(frozen=True)
class Projector:
    kind: str  # clip.projector_type
    parameters: Callable[[VisionConfig], Parameters]  # besides those of `tower_parameters`
    layout: Callable[[VisionConfig], Layout]
    defaults: Json  # transformers', for absent keys
    assumed: Assumed = field(default_factory=dict)
    amend: Callable[[Checkpoint, Tensors], None] | None = None

    def config(self, checkpoint: Checkpoint, whole: Json) -> VisionConfig:
        given = encoder_keys(whole, "vision_config", _OF_THE_WHOLE_MODEL, _SYNONYMS)
        config = VisionConfig.of(checkpoint.folder / "config.json", self.defaults | given)
        plain_heads: Assumed = {
            "num_key_value_heads": (config.num_attention_heads,),
            "head_dim": (config.hidden_size / config.num_attention_heads,),
        }
        given["rope_theta"] = config.rope_theta
        check_assumed(given, {**_ALWAYS_ASSUMED, **plain_heads, **self.assumed}, "an image encoder")
        return config


def tower(width: int, hidden: int, layers: int, heads: int, image: int, patch: int) -> Json:
    """The defaults that every projector has."""
    return {
        "hidden_size": width,
        "intermediate_size": hidden,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "image_size": image,
        "patch_size": patch,
        "hidden_act": TANH,
    }


def tower_parameters(config: VisionConfig) -> Parameters:
    """With neither flag, the activation is QuickGELU."""
    return {
        "use_gelu": config.hidden_act in ("gelu", TANH) or None,
        "use_silu": config.hidden_act == "silu" or None,
        "vision.image_size": config.image_size,
        "vision.patch_size": config.patch_size,
        "vision.embedding_length": config.hidden_size,
        "vision.feed_forward_length": config.intermediate_size,
        "vision.block_count": config.num_hidden_layers,
        "vision.attention.head_count": config.num_attention_heads,
        "vision.attention.layer_norm_epsilon": config.layer_norm_eps,
    }


def tower_layout(
    outside: Names, in_every_block: Names, in_some_blocks: Names | None = None, skipped: str = ""
) -> Layout:
    """All of `outside` must be there. Its names are given in full, and the blocks' without "v."."""
    return Layout("layers", outside, in_every_block, in_some_blocks or {}, _RENAMES, skipped)
