"""EAGLE3 heads, as SafeAILab's EAGLE, SpecForge and vLLM's Speculators save them."""

import numpy as np
from pydantic import AliasPath, Field

from stretto.core.errors import ModelError
from stretto.weights.convert.checkpoint import Checkpoint
from stretto.weights.convert.config import Amount, Count, ModelConfig, UnsupportedError
from stretto.weights.convert.decoder import SILU, decoder_parameters
from stretto.weights.convert.families.heads import check_tensors, head_layout, usual_shapes
from stretto.weights.convert.family import Family, Parameters
from stretto.weights.convert.layout import Layout, Part
from stretto.weights.convert.plan import HEAD
from stretto.weights.convert.steps import Rows, adjacent_pairs
from stretto.weights.convert.stored import INTEGERS
from stretto.weights.convert.tensors import LazyTensor, Tensors

_LAYERS = "eagle_aux_hidden_state_layer_ids"
_USUAL_TAPS = 3


class _Config(ModelConfig):
    intermediate_size: Count
    draft_vocab_size: Count | None = None
    target_hidden_size: Count | None = None
    norm_before_residual: bool = False
    norm_before_fc: bool = False
    inputs_of: list[Amount] = Field(default_factory=list, validation_alias=_LAYERS)
    # Inside eagle_config, the same key names the layers whose outputs are read.
    outputs_of: list[Amount] = Field(
        default_factory=list, validation_alias=AliasPath("eagle_config", _LAYERS)
    )


def _parameters(config: _Config) -> Parameters:
    if config.num_hidden_layers != 1:
        raise UnsupportedError(f"{config.num_hidden_layers} layers in an EAGLE3 head")
    return decoder_parameters(config) | {
        "target_layers": config.inputs_of or [layer + 1 for layer in config.outputs_of] or None,
        "target_hidden_size": config.target_hidden_size or config.hidden_size,
        "norm_before_residual": config.norm_before_residual,
        "norm_before_fc": config.norm_before_fc,
    }


def _layout(parameters: Parameters) -> Layout:
    turned = Rows(adjacent_pairs(parameters["attention.key_length"]))
    rotated = {f"self_attn.{part}_proj": Part(f"attn_{part}", turned) for part in "qk"}
    outside = {"input_norm": "enc.output_norm"} if parameters["norm_before_fc"] else {}
    # The verifier's tensors are copies of the target's, which only training reads.
    return head_layout({**rotated, "hidden_norm": "attn_norm_2"}, outside, "d2t$|t2d$|verifier_")


def _amend(checkpoint: Checkpoint, parameters: Parameters, tensors: Tensors) -> None:
    config = checkpoint.config
    assert isinstance(config, _Config)
    width, count = config.hidden_size, config.draft_vocab_size or config.vocab_size
    joined = (
        len(parameters["target_layers"] or range(_USUAL_TAPS)) * parameters["target_hidden_size"]
    )
    own = {"fc": (width, joined), "enc.output_norm": (joined,), "output": (count, width)}
    shapes = {**usual_shapes(config, 2 * width), **own}
    check_tensors(checkpoint, tensors, shapes, "input_norm" if config.norm_before_fc else "")
    offsets = checkpoint.tensors.get("d2t")
    if offsets and HEAD in tensors:
        tensors["d2t"] = _target_ids(checkpoint, offsets, count)
    elif count != config.vocab_size:
        raise ModelError(
            f"{checkpoint.folder} lacks {'lm_head.weight' if offsets else 'd2t'}, which a "
            f"draft_vocab_size of {count} calls for; download it again"
        )


def _target_ids(checkpoint: Checkpoint, offsets: LazyTensor, count: int) -> LazyTensor:
    size = checkpoint.config.vocab_size
    if offsets.kind in INTEGERS and offsets.shape == (count,):
        ids = np.arange(count, dtype=np.int64) + offsets.whole()
        if 0 <= ids.min() <= ids.max() < size:
            return LazyTensor(ids.shape, lambda start, stop: ids[start:stop], "I64")
    raise ModelError(
        f"{checkpoint.folder}: d2t is not {count} integer offsets into a vocabulary of {size}; "
        "download it again"
    )


_DEFAULTS = {"num_hidden_layers": 1}
_ASSUMED = {**SILU, "speculators_model_type": ("eagle3",)}

EAGLE3 = Family(
    "eagle3", _Config, _parameters, _layout, _DEFAULTS, _ASSUMED, amend=_amend, drafts=True
)
