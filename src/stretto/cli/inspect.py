"""`stretto inspect`"""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from stretto.backends.cpu.backend import layout_of
from stretto.chat.abilities import template_abilities
from stretto.chat.template import ChatTemplate
from stretto.cli.flags.parser import Given
from stretto.cli.loading import model_path
from stretto.cli.settings import engine_settings
from stretto.core.display import in_units
from stretto.core.folders import local_path
from stretto.core.settings import EngineSettings
from stretto.engine.capacity import least_capacity
from stretto.engine.loading.hardware import WORKING_MEMORY
from stretto.engine.model import open_network
from stretto.engine.pooling import chosen_pooling
from stretto.models import Wiring
from stretto.models.control_vector import load_directions
from stretto.weights.mmproj_keys import (
    audio_projector_type,
    has_audio,
    has_vision,
    image_projector_type,
)
from stretto.weights.model_file import ModelFile
from stretto.weights.tokenizer import Tokenizer


def run(given: Given) -> None:
    settings, path = engine_settings(given), model_path(given)
    if (file := ModelFile.open(path)).get("general.architecture", str, "") == "clip":
        lines = _projector_lines(report := _projector_report(file))
    else:
        wiring = open_network(path, settings)
        for name, _ in settings.control_vectors:
            load_directions(local_path(name), wiring.source)
        lines = _lines(report := _report(wiring, settings))
    if given.get("json"):
        print(json.dumps(report, indent=2))
    else:
        for label, text in lines:
            print(f"{label:<12}{text}")


def _report(wiring: Wiring, settings: EngineSettings) -> dict[str, Any]:
    source, file, layout = wiring.source, wiring.source.file, layout_of(wiring, settings)
    Tokenizer(file)  # to refuse here what serving would refuse
    template = file.get("tokenizer.chat_template", str, "")
    cache = layout.bytes_of(least_capacity(layout, settings, source.context))
    memory = {"weights": wiring.size, "cache": cache, "working": WORKING_MEMORY}
    return {
        "path": str(file.path),
        "family": source.family,
        "parameters": file.parameters,
        "blocks": len(source.blocks),
        "width": source.width,
        "experts": source.amount("expert_count"),
        "experts_used": source.amount("expert_used_count"),
        "window": layout.window,
        "recurrent": layout.state_bytes > 0,
        "causal": layout.causal,
        "pooling": chosen_pooling(wiring, ""),
        "quantization": file.quantization,
        "formats": _formats(file),
        "tokenizer": file.get("tokenizer.ggml.model", str),
        "vocabulary": source.vocabulary,
        "template": template_abilities(ChatTemplate(template, "", "")) if template else None,
        "trained_context": source.trained_context,
        "context": source.context,
        "memory": memory | {"total": sum(memory.values())},
    }


def _lines(report: dict[str, Any]) -> Iterator[tuple[str, str]]:
    traits = {
        "{parameters:,} parameters in {blocks} blocks of width {width}": True,
        "{experts_used} of {experts} experts": report["experts"],
        "a window of {window}": report["window"],
        "recurrent state": report["recurrent"],
        "an encoder": not report["causal"],
        "{pooling} pooling": report["pooling"] != "none",
    }
    *parts, (_, total) = ((name, in_units(size)) for name, size in report["memory"].items())
    yield "file", report["path"]
    yield "family", report["family"]
    yield "network", ", ".join(text.format(**report) for text, holds in traits.items() if holds)
    yield "formats", _formats_line(report)
    yield "tokenizer", f"{report['tokenizer']}, {report['vocabulary']:,} tokens"
    if report["template"] is None:
        yield "template", "none"
    else:
        abilities = [name.replace("_", " ") for name, able in report["template"].items() if able]
        yield "template", ", ".join(abilities) or "it fails to render a conversation"
    yield "context", f"{report['trained_context']} tokens"
    breakdown = ", ".join(f"{name} {size}" for name, size in parts)
    yield "memory", f"{total} with -c {report['context']} ({breakdown})"


def _formats(file: ModelFile) -> dict[str, int]:
    formats: Counter[str] = Counter()
    for tensor in file.tensors.values():
        formats[tensor.format.name] += tensor.size
    return dict(formats.most_common())


def _formats_line(report: dict[str, Any]) -> str:
    formats = ", ".join(f"{name} {in_units(size)}" for name, size in report["formats"].items())
    return f"{report['quantization']}: {formats}"


def _projector_report(file: ModelFile) -> dict[str, Any]:
    """Whether it fits a model shows only beside that model."""
    from stretto.media.processors import AUDIO_FAMILIES
    from stretto.models.vision import PROJECTORS

    kinds = [image_projector_type(file)] if has_vision(file) else []
    if has_audio(file) or not kinds:
        kinds.append(audio_projector_type(file))
    section = "vision" if has_vision(file) else "audio"
    keys = {"blocks": "block_count", "width": "embedding_length", "patch_size": "patch_size"}
    return {
        "path": str(file.path),
        "family": "clip",
        "projector": " and ".join(dict.fromkeys(kinds)),
        "supported": kinds[0] in PROJECTORS or kinds[0] in AUDIO_FAMILIES,
        "parameters": file.parameters,
        **{name: file.get(f"clip.{section}.{key}", int, 0) for name, key in keys.items()},
        "quantization": file.quantization,
        "formats": _formats(file),
    }


def _projector_lines(report: dict[str, Any]) -> Iterator[tuple[str, str]]:
    use = "name it with --mmproj, beside its model" if report["supported"] else "not supported"
    yield "file", report["path"]
    yield "projector", f"{report['projector']}; {use}"
    if report["blocks"]:
        network = "{parameters:,} parameters in {blocks} blocks of width {width}"
        network += ", on patches of {patch_size} pixels" if report["patch_size"] else ""
        yield "network", network.format(**report)
    yield "formats", _formats_line(report)
