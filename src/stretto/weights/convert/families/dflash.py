"""DFlash heads, as z-lab saves them."""

from typing import Annotated

from pydantic import Field

from stretto.core.fields import Fields
from stretto.weights.convert.checkpoint import Checkpoint
from stretto.weights.convert.config import Amount, Count, UnsupportedError
from stretto.weights.convert.decoder import SILU, head_norms
from stretto.weights.convert.families.heads import check_tensors, head_layout, usual_shapes
from stretto.weights.convert.families.qwen import WindowConfig, dense_parameters
from stretto.weights.convert.family import Family, Parameters
from stretto.weights.convert.layout import Layout
from stretto.weights.convert.tensors import Tensors

_BlockSize = Annotated[Count, Field(ge=2)]


class _Own(Fields):
    mask_token_id: Amount
    target_layer_ids: list[Amount] = Field(default_factory=list)
    block_size: _BlockSize | None = None
    causal: bool | None = None


class _Config(WindowConfig):
    intermediate_size: Count
    block_size: _BlockSize = 16
    num_target_layers: Count | None = None
    dflash_config: _Own


def _outputs_read(config: _Config) -> list[int]:
    """Unless they are listed, there is one for each of the head's layers, spread evenly."""
    if listed := config.dflash_config.target_layer_ids:
        return listed
    if not (total := config.num_target_layers):
        raise UnsupportedError("neither dflash_config.target_layer_ids nor num_target_layers")
    if not (gaps := config.num_hidden_layers - 1):
        return [total // 2]
    return [round(1 + layer * (total - 4) / gaps) for layer in config.layers]


def _parameters(config: _Config) -> Parameters:
    own = config.dflash_config
    if own.mask_token_id >= config.vocab_size:
        raise UnsupportedError(f"mask_token_id = {own.mask_token_id}, beyond its vocabulary")
    stated = "is_causal" in config.model_fields_set
    return dense_parameters(config) | {
        "block_size": own.block_size or config.block_size,
        "target_layers": [layer + 1 for layer in _outputs_read(config)],  # GGUF names inputs
        # Without it, the layers with a window are causal and the others are not.
        "attention.causal": config.is_causal if stated else own.causal,
        "tokenizer.ggml.mask_token_id": own.mask_token_id,
    }


def _layout(_: Parameters) -> Layout:
    return head_layout(head_norms(), {"hidden_norm": "enc.output_norm"})


def _amend(checkpoint: Checkpoint, parameters: Parameters, tensors: Tensors) -> None:
    width = checkpoint.config.hidden_size
    own = {"fc": (width, len(parameters["target_layers"]) * width), "enc.output_norm": (width,)}
    shapes = {**usual_shapes(checkpoint.config, width), **own}
    check_tensors(checkpoint, tensors, shapes, "hidden_norm")


_DEFAULTS = {"head_dim": 128, "max_position_embeddings": 32768, "sliding_window": 4096}
_DEFAULTS |= {"max_window_layers": 28}
_ASSUMED = {**SILU, "speculators_model_type": ()}

DFLASH = Family(
    "dflash", _Config, _parameters, _layout, _DEFAULTS, _ASSUMED, amend=_amend, drafts=True
)
