"""Settings that change what a model file says about itself."""

import logging
from dataclasses import replace

from stretto.core.errors import StrettoError
from stretto.core.settings import EngineSettings, Override, RopeSettings
from stretto.models.blocks.rope import stated_yarn_magnitude
from stretto.models.source import Source
from stretto.weights.model_file import ModelFile

log = logging.getLogger(__name__)


def overridden(file: ModelFile, settings: EngineSettings) -> ModelFile:
    if settings.overrides:
        for override in settings.overrides:
            _check(file, override)
        file = replace(file, metadata=file.metadata | dict(settings.overrides), overridden=True)
    if settings.rope != RopeSettings():
        source = Source(file)
        keys = {f"{source.family}.{key}": v for key, v in _rope_keys(source, settings.rope).items()}
        if (length := f"{source.family}.context_length") in dict(settings.overrides):
            keys.pop(length, None)
        file = replace(file, metadata=file.metadata | keys)
    return file


def _check(file: ModelFile, override: Override) -> None:
    key, value = override
    fitting = (int, float) if type(value) is int else (type(value),)
    if key not in file.metadata:
        log.warning("--override-kv: the model has no %s, so it is added", key)
    elif (kind := type(file.metadata[key])) not in fitting:
        raise StrettoError(f"--override-kv: {key} has the type {kind.__name__} in this model")


def _rope_keys(source: Source, rope: RopeSettings) -> dict[str, int | float | str]:
    if source.holds("position_embd.weight"):
        log.warning("the RoPE flags are ignored: this model has a table of positions")
        return {}
    scaling = _scaling(source, rope)
    factor = 1.0 if scaling == "none" else rope.factor
    original = rope.original_context or source.count(
        "rope.scaling.original_context_length", source.trained_context
    )
    given: dict[str, int | float | str] = {
        "rope.freq_base": rope.base,
        "rope.scaling.type": scaling,
        "rope.scaling.factor": factor,
        "rope.scaling.original_context_length": original,
        "rope.scaling.yarn_ext_factor": rope.extrapolation or 0,
        "rope.scaling.yarn_beta_fast": rope.beta_fast,
        "rope.scaling.yarn_beta_slow": rope.beta_slow,
        "context_length": min(max(source.trained_context, round(original * factor)), 2**31 - 1),
    }
    gain = rope.magnitude or 1.0
    # A magnitude that the file states belongs to the file's own factor.
    stated = 0.0 if factor else stated_yarn_magnitude(source)
    return {key: value for key, value in given.items() if value} | {
        "rope.scaling.attn_factor": gain * source.number("rope.scaling.attn_factor", 1.0),
        "rope.scaling.yarn_attn_factor": gain * stated,
    }


def _scaling(source: Source, rope: RopeSettings) -> str:
    own = source.text("rope.scaling.type", "linear")
    scaling = rope.scaling or ("linear" if rope.factor and own != "yarn" else own)
    if rope.extrapolation is None or scaling == "none":
        return scaling
    return "yarn" if rope.extrapolation else "linear"
