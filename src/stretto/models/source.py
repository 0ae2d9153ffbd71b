"""A family's view of a model file. Whatever it asks for is checked, shapes included."""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import dropwhile

from stretto.backends.ops import Floats, Linear, Lookup
from stretto.core.errors import ModelError
from stretto.models.lora import Adapter, LowRank
from stretto.models.projection import Projection
from stretto.weights.model_file import ModelFile, Tensor


class Source:
    def __init__(
        self,
        file: ModelFile,
        context: int = 0,
        adapters: Sequence[Adapter] = (),
        *,
        drafts: bool = False,
    ) -> None:
        self.file, self.adapters, self.drafts = file, adapters, drafts
        self.lookup = Lookup.NEAREST_TOKEN if drafts else Lookup.TOKEN
        self.family = file.get("general.architecture", str)
        self._context = context
        self._unused = dict(file.tensors)
        self._adapted: set[str] = set()

    @property
    def trained_context(self) -> int:
        return self.count("context_length")

    @property
    def context(self) -> int:
        """The longest sequence. A table of positions sets a limit that `-c` cannot lift."""
        asked = self._context or self.trained_context
        return min(asked, self.trained_context) if self.holds("position_embd.weight") else asked

    @property
    def width(self) -> int:
        return self.count("embedding_length")

    @property
    def vocabulary(self) -> int:
        return len(self.file.get_list("tokenizer.ggml.tokens", str))

    @cached_property
    def blocks(self) -> range:
        """Without those that only predict further tokens, which `block_count` includes."""
        stored, extra = self.count("block_count"), self.amount("nextn_predict_layers")
        if not extra < stored <= len(self.file.tensors) + extra:
            raise self.file.corrupt(f"{self.family}.block_count is {stored}")
        return range(stored - extra)

    def has(self, key: str) -> bool:
        return bool(self.file.metadata.get(f"{self.family}.{key}"))

    def count(self, key: str, default: int | None = None, *, block: int | None = None) -> int:
        """With a block, the key may hold a number for each."""
        value = self.file.metadata.get(name := f"{self.family}.{key}")
        if block is not None and isinstance(value, list) and block < len(value):
            value = self.file.get_list(name, int)[block]
        else:
            value = self.file.get(name, int, default)
        if not 0 < value < 2**31:
            raise self.file.corrupt(f"{name} is {value}")
        return value

    def amount(self, key: str) -> int:
        """A count that may be absent or 0."""
        return self.count(key) if self.has(key) else 0

    def number(self, key: str, default: float | None = None) -> float:
        value = self.file.get(f"{self.family}.{key}", float, default)
        if not 0 <= value < 1e30:
            raise self.file.corrupt(f"{self.family}.{key} is {value}")
        return value

    def flag(self, key: str, *, default: bool) -> bool:
        return self.file.get(f"{self.family}.{key}", bool, default)

    def text(self, key: str, default: str) -> str:
        return self.file.get(f"{self.family}.{key}", str, default)

    def holds(self, name: str) -> bool:
        return name in self.file.tensors

    def extent(self, name: str, axis: int) -> int:
        """The length of one of a tensor's last axes, for sizes that the tensor itself decides."""
        if not self.holds(name) or not (tensor := self.file.tensors[name]).size:
            raise self.file.corrupt(f"tensor {name} is missing")
        return (1, *tensor.shape)[axis]

    def optional(self, name: str, *shape: int) -> Tensor | None:
        tensor = self.file.tensors.get(name)
        self._unused.pop(name, None)
        if not tensor or tensor.shape == shape:
            return tensor
        if _trimmed(tensor.shape) != _trimmed(shape):
            raise self.file.corrupt(f"tensor {name} has the shape {tensor.shape}, not {shape}")
        return tensor.reshaped(*shape)

    def tensor(self, name: str, *shape: int) -> Tensor:
        if tensor := self.optional(name, *shape):
            return tensor
        raise self.file.corrupt(f"tensor {name} is missing")

    def floats(self, name: str, *shape: int) -> Floats:
        return self.tensor(name, *shape).to_floats()

    def optional_floats(self, name: str, *shape: int) -> Floats | None:
        return self.floats(name, *shape) if self.holds(name) else None

    def projection(self, name: str, *shape: int) -> Projection:
        """The shape is (outputs, inputs), after the number of groups if it has them."""
        weight = self.tensor(f"{name}.weight", *shape)
        bias = self.optional_floats(f"{name}.bias", *shape[:-1])
        projection = Projection(Linear(weight), self.low_ranks(f"{name}.weight", *shape))
        projection = projection.scaled(self._matrix_scale(name) if len(shape) == 2 else 1)
        return projection if bias is None else projection.biased(bias)

    def low_ranks(self, name: str, *shape: int) -> list[LowRank]:
        self._adapted.add(name)
        found = (
            adapter.low_rank(index, name, shape) for index, adapter in enumerate(self.adapters)
        )
        return [low_rank for low_rank in found if low_rank]

    def skip(self, *names: str) -> None:
        """For tensors that have no bearing on the answer, and so nor has an adapter of them."""
        for name in filter(self.holds, names):
            self._unused.pop(name, None)
            self._adapted.add(name)

    def skip_under(self, *prefixes: str) -> None:
        self.skip(*(name for name in self.file.tensors if name.startswith(prefixes)))

    def unsupported(self, feature: str) -> ModelError:
        return ModelError(
            f"{self.file.path} has {feature}, which is not supported; use another model"
        )

    def check_all_used(self) -> None:
        """Weights that nothing reads would make for wrong answers with no sign of it."""
        self.skip(*filter(self._only_predicts_further, self.file.tensors))
        # These are for kernels that round their inputs to four bits.
        self.skip(*(name for name in self.file.tensors if name.endswith(".input_scale")))
        for name in self._unused:
            raise self.unsupported(f"the tensor {name[:80]!r}")
        for adapter in self.adapters:
            adapter.check_all_used(self._adapted)

    def _matrix_scale(self, name: str) -> float:
        """A longer `.scale` is not the matrix's own, and is left to the block that has it."""
        if not (tensor := self.file.tensors.get(f"{name}.scale")) or _trimmed(tensor.shape):
            return 1.0
        if not 1e-30 < abs(scale := self.floats(tensor.name, 1).item()) < 1e30:
            raise self.file.corrupt(f"tensor {tensor.name} is {scale}")
        return float(scale)

    def _only_predicts_further(self, name: str) -> bool:
        block = re.match(r"blk\.([0-9]{1,9})\.", name)
        return bool(block and len(self.blocks) <= int(block[1]) < self.count("block_count"))


def _trimmed(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Writers differ on whether to keep leading axes of length 1."""
    return tuple(dropwhile(lambda length: length == 1, shape))
