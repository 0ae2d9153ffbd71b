"""Converts a PEFT adapter, against the GGUF file of its model."""

import logging
import re
from collections import defaultdict
from pathlib import Path

import gguf
import numpy as np
from gguf import GGUFValueType, Keys

from stretto.core.errors import ModelError
from stretto.weights.convert.families import BY_ARCHITECTURE
from stretto.weights.convert.layout import EXPERT, Layout
from stretto.weights.convert.peft import LowRank, Peft
from stretto.weights.convert.plan import EMBEDDINGS, HEAD
from stretto.weights.convert.steps import Pair
from stretto.weights.convert.tensors import LazyTensor, Tensors
from stretto.weights.convert.writer import new_gguf, write_tensors
from stretto.weights.model_file import ModelFile

log = logging.getLogger(__name__)


def convert_adapter(folder: Path, base: ModelFile, target: Path) -> None:
    architecture = base.get("general.architecture", str)
    layout = _layout_of(base, architecture)
    peft = Peft(folder, len(base.get_list("tokenizer.ggml.tokens", str)))
    log.info("converting the adapter %s", folder)
    tensors: Tensors = {}
    for low_rank in _with_stacked_experts(peft, layout, base):
        for name, (a, b) in _converted(peft, low_rank, layout, base).items():
            tensors[f"{name}.lora_a"] = LazyTensor.of(a.T if name == EMBEDDINGS else a)
            tensors[f"{name}.lora_b"] = LazyTensor.of(b)
    if not tensors:
        raise ModelError(f"{folder} changes nothing in the language model; use another adapter")
    _check_family(peft, architecture, next(iter(tensors)))
    with new_gguf(target, architecture, "adapter", folder.resolve().name) as writer:
        writer.add_string(Keys.Adapter.TYPE, "lora")
        writer.add_float32(Keys.Adapter.LORA_ALPHA, peft.alpha)
        if tokens := peft.config.alora_invocation_tokens:
            key = Keys.Adapter.ALORA_INVOCATION_TOKENS
            writer.add_key_value(key, tokens, GGUFValueType.ARRAY, GGUFValueType.UINT32)
        write_tensors(writer, tensors, gguf.GGMLQuantizationType.F32)


def _check_family(peft: Peft, architecture: str, tensor: str) -> None:
    """These share their tensors' names, so only the base model's name may tell them apart."""
    base = peft.config.base_model_name_or_path.rstrip("/").rpartition("/")[2]
    named, own = (
        set(re.findall("llama|qwen|gemma", text.lower())) for text in (base, architecture)
    )
    if named and own and not named & own:
        problem = f"is for {base[:80]!r}, says base_model_name_or_path, not for a {architecture}"
        raise peft.misfit(tensor, problem)


def _layout_of(base: ModelFile, architecture: str) -> Layout:
    if architecture not in BY_ARCHITECTURE:
        raise ModelError(
            f"{base.path} is of the family {architecture[:80]!r}, which is not supported; "
            f"use one of: {', '.join(BY_ARCHITECTURE)}"
        )
    parameters = {key.removeprefix(f"{architecture}."): v for key, v in base.metadata.items()}
    try:
        return BY_ARCHITECTURE[architecture].layout(parameters)
    except KeyError as error:
        raise base.corrupt(f"{architecture}.{error.args[0]} is missing") from None
    except (TypeError, ValueError, ArithmeticError):
        raise base.corrupt("its heads have no valid size") from None


def _with_stacked_experts(peft: Peft, layout: Layout, base: ModelFile) -> list[LowRank]:
    """Under the layout's names. Experts that the adapter leaves alone get zeros."""
    shapes = (t.shape for name, t in base.tensors.items() if name.endswith("down_exps.weight"))
    count, *_ = experts = next(shapes, (0,))
    result: list[LowRank] = []
    stacks: dict[str, dict[int, LowRank]] = defaultdict(dict)
    for found in peft.low_ranks(experts):
        low_rank = found._replace(weight=layout.renamed(found.weight))
        if layout.skips(low_rank.weight):
            continue
        if not (match := EXPERT.search(low_rank.weight)):
            result.append(low_rank)
        elif int(match[1]) < count:
            stacks[EXPERT.sub("", low_rank.weight)][int(match[1])] = low_rank
        else:
            raise peft.misfit(low_rank.source, f"is beyond the model's {count} experts")
    for weight, stack in stacks.items():
        first = next(iter(stack.values()))
        a, b = (np.zeros((count, *half.shape), np.float32) for half in first.pair)
        for expert, own in stack.items():
            if [half.shape for half in own.pair] != [half.shape for half in first.pair]:
                raise peft.misfit(own.source, "differs in shape from that of other experts")
            a[expert], b[expert] = own.pair
        result.append(LowRank(first.source, weight, (a, b)))
    return result


def _converted(peft: Peft, low_rank: LowRank, layout: Layout, base: ModelFile) -> dict[str, Pair]:
    parts, converted = layout.parts(low_rank.weight), {}
    # A tied head is the embedding table.
    names = [EMBEDDINGS if p.name == HEAD and HEAD not in base.tensors else p.name for p in parts]
    if not parts or not all(name in base.tensors for name in names):
        raise peft.misfit(low_rank.source, "is for a matrix that the model does not have")
    for part, name in zip(parts, names, strict=True):
        (a, b), wanted = low_rank.pair, base.tensors[name].shape
        if part.name == EMBEDDINGS:  # PEFT's product is the transpose of the table
            wanted = wanted[::-1]
        given = *b.shape[:-1], a.shape[-1]
        problem = f"is for a matrix of {given}, which does not fit the model's {name} of {wanted}"
        try:
            for step in part.steps:
                a, b = step.of_pair(a, b)
        except (ValueError, IndexError, TypeError):
            raise peft.misfit(low_rank.source, problem) from None
        # Writers drop leading axes of length 1.
        if (*b.shape[:-1], a.shape[-1]) not in (wanted, (1, *wanted)):
            raise peft.misfit(low_rank.source, problem)
        converted[part.name] = a, b
    return converted
