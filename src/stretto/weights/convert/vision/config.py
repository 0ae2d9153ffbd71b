"""The keys of config.json that describe an image encoder."""

from typing import Annotated, Any

from pydantic import AliasChoices, AliasPath, BeforeValidator, Field, PositiveFloat

from stretto.weights.convert.config import Amount, Count, Fraction
from stretto.weights.convert.text_files import JsonFile


def _of_a_square(sides: Any) -> Any:
    is_square = isinstance(sides, list) and len(sides) == 2 and sides[0] == sides[1]
    return sides[0] if is_square else sides


Side = Annotated[Count, BeforeValidator(_of_a_square)]


class VisionConfig(JsonFile):
    """Those of `vision_config`, over those of the whole model. Each projector reads only some."""

    hidden_size: Count
    intermediate_size: Count
    num_hidden_layers: Annotated[int, Field(gt=0, lt=2**12)]
    num_attention_heads: Count
    image_size: Side
    patch_size: Side
    hidden_act: str
    layer_norm_eps: PositiveFloat = 1e-6
    num_key_value_heads: Count | None = None
    head_dim: Count | None = None
    rope_theta: PositiveFloat | None = Field(
        None,
        validation_alias=AliasChoices(AliasPath("rope_parameters", "rope_theta"), "rope_theta"),
    )
    # How patches become tokens.
    scale_factor: Count = 2
    spatial_merge_size: Count = 2
    pooling_kernel_size: Count = 3
    mm_tokens_per_image: Count = 256
    downsample_ratio: Fraction = 0.5
    vision_feature_layer: int = -1
    # Of one projector each.
    embed_dim: Count = 1280
    mlp_ratio: PositiveFloat = 4
    window_size: Count = 112
    fullatt_block_indexes: list[Amount] = Field([7, 15, 23, 31])
    num_position_embeddings: Count = 2304
    deepstack_visual_indexes: list[Amount] = Field(default_factory=list)
    standardize: bool = False
    use_mean_pooling: bool = True
