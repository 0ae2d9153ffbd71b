"""A checkpoint's audio encoder, as an mmproj file's parameters and tensors."""

from pathlib import Path

from stretto.weights.convert.audio import gemma4, whisper
from stretto.weights.convert.audio.projector import TOWER, AudioConfig, AudioProjector
from stretto.weights.convert.checkpoint import Checkpoint
from stretto.weights.convert.config import check_assumed, encoder_keys
from stretto.weights.convert.family import Parameters
from stretto.weights.convert.tensors import Tensors
from stretto.weights.convert.text_files import Json
from stretto.weights.convert.tower_plan import planned_tower

BY_MODEL_TYPE = {
    "qwen2_audio": whisper.QWEN2_AUDIO,
    "voxtral": whisper.VOXTRAL,
    "ultravox": whisper.ULTRAVOX,
    "gemma4": gemma4.GEMMA4,
}
_SYNONYMS = {
    "d_model": "hidden_size",
    "encoder_ffn_dim": "intermediate_size",
    "encoder_layers": "num_hidden_layers",
    "encoder_attention_heads": "num_attention_heads",
}
_OF_THE_WHOLE_MODEL = (
    *("projector_hidden_act", "projector_act", "projector_ln_mid", "stack_factor"),
    *("audio_latency_block_size", "quantization_config"),
)


def projector_of(config: Json) -> AudioProjector | None:
    if not isinstance(config.get("audio_config"), dict):
        return None
    return BY_MODEL_TYPE.get(str(config.get("model_type")))


def contents(
    folder: Path, name: str, whole: Json, projector: AudioProjector
) -> tuple[Parameters, Tensors]:
    """It needs nothing of the language model, which Ultravox's checkpoints leave out."""
    given = projector.defaults | encoder_keys(whole, "audio_config", _OF_THE_WHOLE_MODEL, _SYNONYMS)
    check_assumed(given, projector.assumed, "an audio encoder")
    config = AudioConfig.of(folder / "config.json", given)
    checkpoint, names = Checkpoint(folder, name, config), f"{TOWER}|{projector.connector}"
    tensors = planned_tower(checkpoint, names, projector.layout, config.num_hidden_layers, "audio")
    parameters = {
        "has_audio_encoder": True,
        "audio.projection_dim": tensors[f"{projector.output}.weight"].shape[0],
        "audio.embedding_length": config.hidden_size,
        "audio.feed_forward_length": config.hidden_width,
        "audio.block_count": config.num_hidden_layers,
        "audio.attention.head_count": config.num_attention_heads,
        "audio.attention.layer_norm_epsilon": 1e-5,
        "audio.num_mel_bins": config.num_mel_bins,
    }
    return parameters | projector.parameters(config), tensors
