"""The blocks that predict further tokens (MTP). In GGUF they follow the model's own."""

import re

from stretto.weights.convert.layout import Names, Part
from stretto.weights.convert.steps import Step
from stretto.weights.convert.tensors import Tensors

JOINING = "eh_proj", "enorm", "hnorm"  # every such block has these
_JOIN = "nextn.eh_proj"
# Qwen keeps them apart, with these outside the blocks. The others number them on from the last.
_APART = re.compile(r"(?:model\.)?(?:language_model\.)?mtp\.(?:layers\.([0-9]{1,3})\.)?(.+)\.(\w+)")
_QWENS_WORDS = {
    "fc": "eh_proj",
    "pre_fc_norm_embedding": "enorm",
    "pre_fc_norm_hidden": "hnorm",
    "norm": "shared_head.norm",
}


def prediction_names(*norm_steps: Step) -> Names:
    """What such a block has besides an ordinary one's tensors."""
    return {
        "eh_proj": _JOIN,
        **{name: Part(f"nextn.{name}", *norm_steps) for name in ("enorm", "hnorm")},
        "shared_head.norm": Part("nextn.shared_head_norm", *norm_steps),
        "shared_head.head": "nextn.shared_head_head",
        "embed_tokens": "nextn.embed_tokens",
    }


def count_further(planned: Tensors) -> int:
    return sum(name.endswith(f".{_JOIN}.weight") for name in planned)


def numbered_on(tensors: Tensors, blocks: str, first: int) -> tuple[Tensors, int]:
    """Qwen's tensors under the others' names, and the number of such blocks."""
    matches = {name: _APART.fullmatch(name) for name in tensors}
    count = max((int(match[1] or 0) + 1 for match in matches.values() if match), default=0)
    result: Tensors = {}
    for name, tensor in tensors.items():
        if not (match := matches[name]):
            result[name] = tensor
            continue
        block, module, kind = match.groups()
        for each in [int(block)] if block else range(count):
            result[f"{blocks}.{first + each}.{_QWENS_WORDS.get(module, module)}.{kind}"] = tensor
    return result, count
