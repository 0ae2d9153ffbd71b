"""From a checkpoint's tensors to GGUF's, by a family's layout. Nothing is read yet."""

import itertools
from collections import defaultdict
from collections.abc import Container, Iterable

from stretto.core.errors import ModelError
from stretto.weights.convert.checkpoint import Checkpoint
from stretto.weights.convert.config import UnsupportedError
from stretto.weights.convert.layout import EXPERT, Layout, Part
from stretto.weights.convert.packing import MXFP4, joined_with_scales
from stretto.weights.convert.prediction import JOINING, numbered_on
from stretto.weights.convert.tensors import FLOATS, LazyTensor, Tensors

EMBEDDINGS, HEAD = "token_embd.weight", "output.weight"


def planned_tensors(checkpoint: Checkpoint, layout: Layout, experts: int) -> Tensors:
    sources, own = _needed(checkpoint, layout), checkpoint.config.num_hidden_layers
    total = max(own, 1 + max((layout.block_of(name) or 0 for name in sources), default=0))
    further = (f"{layout.blocks}.{block}.{name}" for block in range(own, total) for name in JOINING)
    if missing := first_missing(itertools.chain(layout.required(total), further), sources):
        raise checkpoint.lacks(missing)
    planned: Tensors = {}
    for source, tensor in _with_stacked_experts(checkpoint, sources, experts).items():
        parts = layout.parts(source)
        misplaced = (layout.block_of(source) or 0) < own and any(".nextn." in p.name for p in parts)
        if not parts or misplaced or any(part.name in planned for part in parts):
            raise UnsupportedError(f"the tensor {source!r:.120}")
        for part in parts:
            planned[part.name] = rearranged(checkpoint, source, tensor, part)
    return planned


def first_missing(names: Iterable[str], present: Container[str]) -> str | None:
    """A module is there if its weight is."""
    return next((n for n in names if n not in present and f"{n}.weight" not in present), None)


def rearranged(checkpoint: Checkpoint, source: str, tensor: LazyTensor, part: Part) -> LazyTensor:
    result = tensor
    try:
        for step in part.steps:
            result = step.of_tensor(result)
    except (ValueError, IndexError):
        raise checkpoint.misfit(source, tensor) from None
    return result


def _needed(checkpoint: Checkpoint, layout: Layout) -> Tensors:
    config, needed = checkpoint.config, {}
    tensors, apart = joined_with_scales(checkpoint.tensors, config.fp8_tile), 0
    if layout.in_further_blocks:
        tensors, apart = numbered_on(tensors, layout.blocks, config.num_hidden_layers)
    further = max(apart, config.num_nextn_predict_layers)
    for source, tensor in tensors.items():
        name = layout.renamed(source)
        beyond = (layout.block_of(name) or 0) - config.num_hidden_layers
        if layout.skips(name) or (0 <= beyond < further and not layout.in_further_blocks):
            continue
        if tensor.kind not in (FLOATS, MXFP4):
            raise ModelError(
                f"{checkpoint.folder} is already quantized ({source} is {tensor.kind}); "
                "use the original checkpoint, or a GGUF"
            )
        if beyond >= further:
            raise UnsupportedError(f"{source!r:.120} in a model of {len(config.layers)} layers")
        wanted = (config.hidden_size, 2 * config.hidden_size) if ".eh_proj.w" in name else None
        if not all(tensor.shape) or wanted not in (None, tensor.shape):
            raise checkpoint.misfit(source, tensor)
        needed[name] = tensor
    return needed


def _with_stacked_experts(checkpoint: Checkpoint, tensors: Tensors, count: int) -> Tensors:
    result: Tensors = {}
    stacks: dict[str, dict[int, LazyTensor]] = defaultdict(dict)
    for name, tensor in tensors.items():
        if match := EXPERT.search(name):
            stacks[EXPERT.sub("", name)][int(match[1])] = tensor
        else:
            result[name] = tensor
    for name, stack in stacks.items():
        if len(stack) != count or max(stack) >= count:
            raise ModelError(
                f"{checkpoint.folder} has {name} for {len(stack)} experts, and config.json says "
                f"{count}; download it again"
            )
        if odd := next((each for each in stack.values() if each.shape != stack[0].shape), None):
            raise checkpoint.misfit(name, odd)
        result[name] = LazyTensor.stacked([stack[expert] for expert in range(count)])
    return result


def settle_head(checkpoint: Checkpoint, planned: Tensors) -> None:
    """In GGUF, a head is tied by being absent. Like transformers, trust a head that differs."""
    config = checkpoint.config
    head = planned.get(HEAD) if config.tie_word_embeddings else None
    if head and (EMBEDDINGS not in planned or head.equals(planned[EMBEDDINGS])):
        planned[EMBEDDINGS] = planned.pop(HEAD)
    if EMBEDDINGS not in planned:
        raise checkpoint.lacks("the embedding table")
    if planned[EMBEDDINGS].shape != (config.vocab_size, config.hidden_size):
        raise checkpoint.misfit("the embedding table", planned[EMBEDDINGS])
    bare = any(name.endswith("Model") for name in config.architectures)
    only_encodes = bare or config.classifies or "pooling_type" in checkpoint.modules.parameters
    if not (HEAD in planned or config.tie_word_embeddings or only_encodes):
        raise checkpoint.lacks("lm_head.weight")
