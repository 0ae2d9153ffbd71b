"""Gemma 4's conformer."""

import numpy as np

from stretto.weights.convert.audio.projector import TOWER, AudioProjector
from stretto.weights.convert.layout import Layout, Names, Part
from stretto.weights.convert.steps import Taps, Values
from stretto.weights.convert.vision.gemma4 import clipping_limits

_CONNECTOR = r"^(model\.)?embed_audio\."
_RENAMES = (TOWER, ""), (_CONNECTOR, "mm."), (r"\.linear\.weight$", ".weight")
_HALVES = {"feed_forward1": "", "feed_forward2": "_1"}
_MATRICES = {
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    "self_attn.post": "attn_out",
    **{f"{half}.ffw_layer_1": f"ffn_up{suffix}" for half, suffix in _HALVES.items()},
    **{f"{half}.ffw_layer_2": f"ffn_down{suffix}" for half, suffix in _HALVES.items()},
    "lconv1d.linear_start": "conv_pw1",
    "lconv1d.linear_end": "conv_pw2",
}
_OTHERS: Names = {
    **{f"{half}.pre_layer_norm": f"ffn_norm{suffix}" for half, suffix in _HALVES.items()},
    **{f"{half}.post_layer_norm": f"ffn_post_norm{suffix}" for half, suffix in _HALVES.items()},
    "norm_pre_attn": "attn_pre_norm",
    "norm_post_attn": "attn_post_norm",
    "self_attn.relative_k_proj": "attn_k_rel",
    "self_attn.per_dim_scale": Part("per_dim_scale.weight", Values(lambda x: np.logaddexp(x, 0))),
    "lconv1d.pre_layer_norm": "conv_norm",
    "lconv1d.depthwise_conv1d": Part("conv_dw", Taps()),
    "lconv1d.conv_norm": "norm_conv",
    "norm_out": "ln2",
}
_OUTSIDE = {
    **{f"subsample_conv_projection.layer{n}.conv": f"a.conv1d.{n}" for n in (0, 1)},
    **{f"subsample_conv_projection.layer{n}.norm": f"a.conv1d.{n}.norm" for n in (0, 1)},
    "subsample_conv_projection.input_proj_linear": "a.input_projection",
    "output_proj": "a.pre_encode.out",
    "mm.embedding_projection": "mm.a.input_projection",
}

GEMMA4 = AudioProjector(
    "gemma4a",
    _CONNECTOR,
    Layout("layers", _OUTSIDE, {**_MATRICES, **_OTHERS}, clipping_limits(_MATRICES), _RENAMES),
    "mm.a.input_projection",
    {"hidden_size": 1024, "num_hidden_layers": 12, "num_attention_heads": 8, "num_mel_bins": 128},
    {
        "hidden_act": ("silu",),
        "residual_weight": (0.5,),
        "attention_chunk_size": (12,),
        "attention_context_left": (13,),
        "attention_context_right": (0,),
        "attention_logit_cap": (50,),
        "rms_norm_eps": (1e-6,),
        "gradient_clipping": (1e10,),
    },
)
