"""Which of GGUF's tensors each of a checkpoint's becomes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from stretto.weights.convert.steps import Step

Renames = Sequence[tuple[str, str]]

EXPERT = re.compile(r"(?<=\.experts)\.([0-9]{1,9})(?=\.)")
# Other halves of multimodal models, what predicts further tokens, and tables that GGUF derives.
_NEVER_NEEDED = re.compile(
    r"(model\.)?(visual|vision_tower|vision_model|audio_tower|multi_modal_projector"
    r"|connector|embed_vision|embed_audio|mtp)\.|(model\.)?image_newline$|.*\.inv_freq$"
)


class Part:
    """A tensor in GGUF, and the steps that make it."""

    def __init__(self, name: str, *steps: Step) -> None:
        self.name, self.steps = name, steps


# A module's name stands for its weight and its bias. Any other name is a tensor's, in full.
Names = Mapping[str, str | Part | tuple[Part, ...]]


@dataclass(frozen=True)
class Layout:
    blocks: str  # what comes before a block's number
    outside: Names
    in_every_block: Names
    in_some_blocks: Names = field(default_factory=dict)
    renames: Renames = ()  # from other spellings to the one above, as patterns
    skipped: str = ""  # a pattern
    # Of the blocks that predict further tokens. Without these, such blocks are left out.
    in_further_blocks: Names = field(default_factory=dict)

    def renamed(self, name: str) -> str:
        for pattern, replacement in self.renames:
            name = re.sub(pattern, replacement, name)
        return name

    def skips(self, name: str) -> bool:
        return bool(_NEVER_NEEDED.match(name) or (self.skipped and re.match(self.skipped, name)))

    def block_of(self, name: str) -> int | None:
        match = re.match(rf"{re.escape(self.blocks)}\.([0-9]{{1,9}})\.", name)
        return int(match[1]) if match else None

    def parts(self, name: str) -> list[Part]:
        """With their full names. There are none for a tensor that the family does not have."""
        names, prefix, suffix = self.outside, "", ""
        if (block := self.block_of(name)) is not None:
            names = {**self.in_every_block, **self.in_some_blocks, **self.in_further_blocks}
            prefix = f"blk.{block}."
            name = name.removeprefix(f"{self.blocks}.{block}.")
        if name not in names and name.endswith((".weight", ".bias")):
            name, _, kind = name.rpartition(".")
            suffix = f".{kind}"
        found = names.get(name, ())
        found = Part(found) if isinstance(found, str) else found
        parts = found if isinstance(found, tuple) else (found,)
        return [Part(f"{prefix}{part.name}{suffix}", *part.steps) for part in parts]

    def required(self, block_count: int) -> Iterator[str]:
        """Modules, or whole tensors."""
        for block in range(block_count):
            yield from (f"{self.blocks}.{block}.{name}" for name in self.in_every_block)
