"""Which of a model's matrices stay on the host when it runs on a GPU."""

import re
from collections.abc import Iterator

from stretto.core.settings import SplitSettings
from stretto.weights.model_file import ModelFile

_MATRIX = re.compile(r"blk\.([0-9]{1,9})\.(\w+)\.weight")


class HostWeights:
    """A block's experts go together. Routers, tables and the output head stay on the GPU."""

    def __init__(self, file: ModelFile, blocks: int) -> None:
        self._tensors, self._blocks, self.names = file.tensors, blocks, set[str]()
        self._experts, self._dense = ([set[str]() for _ in range(blocks)] for _ in range(2))
        for name, tensor in file.tensors.items():
            if (found := _MATRIX.fullmatch(name)) and (block := int(found[1])) < blocks:
                if found[2].endswith("_exps"):
                    self._experts[block].add(name)
                elif len(tensor.shape) == 2 and not re.search("_inp|conv", found[2]):
                    self._dense[block].add(name)

    @property
    def size(self) -> int:
        return sum(self._tensors[name].size for name in self.names)

    def largest(self, *, with_experts: bool) -> int:
        """Of those that may stay, in bytes."""
        names = set[str]().union(*self._dense, *(self._experts if with_experts else ()))
        return max((self._tensors[name].size for name in names), default=0)

    def add_named(self, split: SplitSettings) -> None:
        on_host = max(self._blocks - split.gpu_blocks, 0) if split.gpu_blocks >= 0 else 0
        experts = max(on_host, self._blocks if split.cpu_experts else split.cpu_expert_blocks)
        self.names.update(*self._dense[:on_host], *self._experts[:experts])
        for unit in self._units():
            rules = (to for rule, to in split.tensor_rules if any(re.search(rule, n) for n in unit))
            if device := next(rules, None):
                self.names = self.names | unit if device == "cpu" else self.names - unit

    def add_all_experts(self) -> int:
        """Gives their size."""
        self.names.update(*self._experts)
        return sum(self._tensors[name].size for names in self._experts for name in names)

    def add_at_least(self, size: int) -> None:
        """Experts first, since a token reads few of them."""
        for unit in (*self._experts, *self._dense):
            if size > 0:
                size -= sum(self._tensors[name].size for name in unit - self.names)
                self.names |= unit

    def _units(self) -> Iterator[set[str]]:
        yield from filter(None, self._experts)
        yield from ({name} for names in self._dense for name in names)
