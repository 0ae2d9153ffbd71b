"""A family's view of a model file. Whatever it asks for is checked, shapes included."""

import math

from stretto.backends.ops import Linear
from stretto.core.errors import ModelError
from stretto.weights.model_file import ModelFile, Tensor


class Source:
    def __init__(self, file: ModelFile, context: int = 0) -> None:
        self.file = file
        self.family = file.get("general.architecture", str)
        self._context = context
        self._unused = dict(file.tensors)

    @property
    def trained_context(self) -> int:
        return self.count("context_length")

    @property
    def context(self) -> int:
        return self._context or self.trained_context

    @property
    def width(self) -> int:
        return self.count("embedding_length")

    @property
    def vocabulary(self) -> int:
        return len(self.file.get_list("tokenizer.ggml.tokens", str))

    def has(self, key: str) -> bool:
        return bool(self.file.metadata.get(f"{self.family}.{key}"))

    def count(self, key: str, default: int | None = None) -> int:
        value = self.file.get(f"{self.family}.{key}", int, default)
        if not 0 < value < 2**31:
            raise self.file.corrupt(f"{self.family}.{key} is {value}")
        return value

    def number(self, key: str, default: float | None = None) -> float:
        value = self.file.get(f"{self.family}.{key}", float, default)
        if not 0 <= value < math.inf:
            raise self.file.corrupt(f"{self.family}.{key} is {value}")
        return value

    def text(self, key: str, default: str) -> str:
        return self.file.get(f"{self.family}.{key}", str, default)

    def optional(self, name: str, *shape: int) -> Tensor | None:
        tensor = self.file.tensors.get(name)
        if tensor and tensor.shape != shape:
            raise self.file.corrupt(f"tensor {name} has the shape {tensor.shape}, not {shape}")
        self._unused.pop(name, None)
        return tensor

    def tensor(self, name: str, *shape: int) -> Tensor:
        if tensor := self.optional(name, *shape):
            return tensor
        raise self.file.corrupt(f"tensor {name} is missing")

    def linear(self, name: str, outputs: int, inputs: int) -> Linear:
        weight = self.tensor(f"{name}.weight", outputs, inputs)
        return Linear(weight, self.optional(f"{name}.bias", outputs))

    def unsupported(self, feature: str) -> ModelError:
        return ModelError(
            f"{self.file.path} has {feature}, which is not supported; use another model"
        )

    def check_all_used(self) -> None:
        """Weights that nothing reads would make for wrong answers with no sign of it."""
        if self._unused:
            raise self.unsupported(f"the tensor {next(iter(self._unused))!r}")
