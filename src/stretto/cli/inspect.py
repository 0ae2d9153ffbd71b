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
from stretto.engine.model import WORKING_MEMORY, open_network
from stretto.engine.pooling import chosen_pooling
from stretto.models import Wiring
from stretto.models.control_vector import load_directions
from stretto.weights.tokenizer import Tokenizer


def run(given: Given) -> None:
    settings = engine_settings(given)
    wiring = open_network(model_path(given), settings)
    for name, _ in settings.control_vectors:
        load_directions(local_path(name), wiring.source)
    report = _report(wiring, settings)
    if given.get("json"):
        print(json.dumps(report, indent=2))
    else:
        for label, text in _lines(report):
            print(f"{label:<12}{text}")


def _report(wiring: Wiring, settings: EngineSettings) -> dict[str, Any]:
    source, file, layout = wiring.source, wiring.source.file, layout_of(wiring, settings)
    Tokenizer(file)  # to refuse here what serving would refuse
    formats: Counter[str] = Counter()
    for tensor in file.tensors.values():
        formats[tensor.format.name] += tensor.size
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
        "formats": dict(formats.most_common()),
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
    formats = ", ".join(f"{name} {in_units(size)}" for name, size in report["formats"].items())
    *parts, (_, total) = ((name, in_units(size)) for name, size in report["memory"].items())
    yield "file", report["path"]
    yield "family", report["family"]
    yield "network", ", ".join(text.format(**report) for text, holds in traits.items() if holds)
    yield "formats", f"{report['quantization']}: {formats}"
    yield "tokenizer", f"{report['tokenizer']}, {report['vocabulary']:,} tokens"
    if report["template"] is None:
        yield "template", "none"
    else:
        abilities = [name.replace("_", " ") for name, able in report["template"].items() if able]
        yield "template", ", ".join(abilities) or "it fails to render a conversation"
    yield "context", f"{report['trained_context']} tokens"
    breakdown = ", ".join(f"{name} {size}" for name, size in parts)
    yield "memory", f"{total} with -c {report['context']} ({breakdown})"
