"""The sampling that a model's authors recommend, as `general.sampling.*` records it."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

from stretto.core.sampling import SamplingSettings, sampler_names
from stretto.weights.model_file import ModelFile


class SamplingKey(NamedTuple):
    setting: str
    gguf: str
    checkpoint: str  # in generation_config.json
    kind: type


SAMPLING_KEYS = [
    SamplingKey("temperature", "general.sampling.temp", "temperature", float),
    SamplingKey("top_k", "general.sampling.top_k", "top_k", int),
    SamplingKey("top_p", "general.sampling.top_p", "top_p", float),
    SamplingKey("min_p", "general.sampling.min_p", "min_p", float),
    SamplingKey("repeat_penalty", "general.sampling.penalty_repeat", "repetition_penalty", float),
    SamplingKey("repeat_last_n", "general.sampling.penalty_last_n", "penalty_last_n", int),
]
# The converter does not write these.
_OTHER_KEYS = [
    SamplingKey(name, f"general.sampling.{name}", "", int if name == "mirostat" else float)
    for name in ("xtc_probability", "xtc_threshold", "mirostat", "mirostat_tau", "mirostat_eta")
]


def sampling_defaults(file: ModelFile) -> SamplingSettings:
    found: dict[str, Any] = {}
    for key in SAMPLING_KEYS + _OTHER_KEYS:
        if key.gguf in file.metadata:
            value: float = file.get(key.gguf, key.kind)
            if not math.isfinite(value) or (key.setting == "repeat_penalty" and value <= 0):
                raise file.corrupt(f"{key.gguf} is {value}")
            found[key.setting] = round(value, 6)  # so that float32's 0.6 is a request's 0.6
    if sequence := file.get("general.sampling.sequence", str, ""):
        found["samplers"] = sampler_names(sequence)
    return replace(SamplingSettings(), **found)
