"""One file for each family: its config, GGUF's parameters, and where its tensors go."""

from pathlib import Path
from typing import Any

from stretto.core.errors import ModelError
from stretto.weights.convert.families import (
    bert,
    deepseek,
    dflash,
    eagle3,
    gemma3,
    gemma4,
    glm4_moe,
    gpt_oss,
    granite,
    laguna,
    llama,
    nomic_bert,
    phi3,
    qwen,
    qwen35,
    qwen_vl,
    soprano,
    voxtral_realtime,
    whisper,
)
from stretto.weights.convert.family import Family
from stretto.weights.convert.files import VOCODER, head_kind
from stretto.weights.convert.text_files import Json

_BY_MODEL_TYPE: dict[str, Family[Any]] = {
    "llama": llama.LLAMA,
    "mistral": llama.MISTRAL,
    "mixtral": llama.MIXTRAL,
    "mistral3": llama.MISTRAL3,
    "ministral3": llama.MINISTRAL3,
    "qwen2": qwen.QWEN2,
    "qwen3": qwen.QWEN3,
    "qwen3_moe": qwen.QWEN3_MOE,
    "qwen2_vl": qwen_vl.QWEN2_VL,
    "qwen2_5_vl": qwen_vl.QWEN2_VL,
    "qwen3_vl": qwen_vl.QWEN3_VL,
    "qwen3_vl_moe": qwen_vl.QWEN3_VL_MOE,
    "qwen3_5": qwen35.QWEN35,
    "qwen3_5_moe": qwen35.QWEN35_MOE,
    "qwen3_next": qwen35.QWEN3_NEXT,
    "gemma3": gemma3.GEMMA3,
    "gemma4": gemma4.GEMMA4,
    "phi3": phi3.PHI3,
    "gpt_oss": gpt_oss.GPT_OSS,
    "granite": granite.GRANITE,
    "granitemoe": granite.GRANITE_MOE,
    "laguna": laguna.LAGUNA,
    "deepseek_v2": deepseek.DEEPSEEK_V2,
    "deepseek_v3": deepseek.DEEPSEEK_V3,
    "glm4_moe": glm4_moe.GLM4_MOE,
    "voxtral_realtime": voxtral_realtime.VOXTRAL_REALTIME,
    "bert": bert.BERT,
    "xlm-roberta": bert.XLM_ROBERTA,
    "nomic_bert": nomic_bert.NOMIC_BERT,
    "whisper": whisper.WHISPER,
}
HEADS: dict[str, Family[Any]] = {"eagle3": eagle3.EAGLE3, "dflash": dflash.DFLASH}
# Families of one architecture share their layout and their usual type.
BY_ARCHITECTURE = {
    family.architecture: family
    for family in (*_BY_MODEL_TYPE.values(), gemma3.EMBEDDING_GEMMA, soprano.SOPRANO)
}


def known_family(place: Path | str, config: Json) -> Family[Any]:
    """As far as config.json tells."""
    if kind := head_kind(config):
        return HEADS[kind]
    name = str(config.get("model_type", "unnamed"))
    family = _BY_MODEL_TYPE.get(name.removesuffix("_text"))
    if family is None:
        raise ModelError(
            f"{place} is of the family {name[:80]!r}, which is not supported; "
            f"use one of: {', '.join(_BY_MODEL_TYPE)}"
        )
    return family


def family_of(folder: Path, config: Json) -> Family[Any]:
    family = known_family(folder, config)
    if family is qwen.QWEN3 and (folder / VOCODER).exists():
        return soprano.SOPRANO
    embeds = family is gemma3.GEMMA3 and config.get("use_bidirectional_attention")
    return gemma3.EMBEDDING_GEMMA if embeds else family
