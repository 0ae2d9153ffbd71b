"""LoRA adapters, from llama.cpp's GGUF files."""

import math
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from stretto.backends.ops import Linear, Ops, Rows
from stretto.core.errors import ModelError
from stretto.weights.model_file import ModelFile, Tensor


class LowRank(NamedTuple):
    """One adapter's change to one matrix: b @ a."""

    adapter: int
    a: Tensor
    b: Linear

    def add(self, ops: Ops[Rows], y: Rows, x: Rows) -> Rows:
        return self._add(ops, y, *ops.project(ops.adapted_rows(x, self.adapter), Linear(self.a)))

    def add_to_embeddings(self, ops: Ops[Rows], y: Rows) -> Rows:
        return self._add(ops, y, ops.adapted_rows(ops.embed(self.a), self.adapter))

    def _add(self, ops: Ops[Rows], y: Rows, narrow: Rows) -> Rows:
        return ops.combine(ops.project(narrow, self.b)[0], y)


class Adapter:
    def __init__(self, path: Path, base: ModelFile, name: str = "") -> None:
        self.name = name or str(path)
        self._file = file = ModelFile.open(path)
        kinds = [file.get(f"{part}.type", str, "") for part in ("general", "adapter")]
        if kinds != ["adapter", "lora"]:
            raise ModelError(f"{self.name} is not a LoRA adapter; name its GGUF or its PEFT folder")
        self._pairs: dict[str, tuple[Tensor, Tensor]] = {}
        for tensor in file.tensors:
            if not tensor.endswith("_norm.weight"):  # llama.cpp ignores these too
                self._add_pair(tensor)
        if not self._pairs:
            raise file.corrupt("it has no tensors")
        own, wanted = (each.get("general.architecture", str) for each in (file, base))
        if own != wanted:
            raise self._misfit(next(iter(self._pairs)), f"is of the family {own!r}, not {wanted!r}")
        self._alpha = file.get("adapter.lora.alpha", float, 0.0)
        if not math.isfinite(self._alpha):
            raise file.corrupt(f"adapter.lora.alpha is {self._alpha}")
        self.task_name = file.get("adapter.lora.task_name", str, "")
        self.prompt_prefix = file.get("adapter.lora.prompt_prefix", str, "")
        self.invocation = file.get_list("adapter.alora.invocation_tokens", int, [])
        self.size, self.stamps = file.size, file.stamps

    def low_rank(self, index: int, name: str, shape: tuple[int, ...]) -> LowRank | None:
        """Its change to the tensor of that name and shape, if it makes one."""
        if name not in self._pairs:
            return None
        (a, b), (*groups, rows, columns) = self._pairs[name], shape
        rank = b.shape[-1]
        fitting = (*groups, rank, columns), (*groups, rows, rank)
        if name == "token_embd.weight":
            fitting = (rows, rank), (columns, rank)
        if (a.shape, b.shape) != fitting or not rank:
            raise self._misfit(
                name, f"has the shapes {a.shape} and {b.shape}, and the model's {shape}"
            )
        return LowRank(index, a, Linear(b, scale=self._alpha / rank or 1.0))

    def check_all_used(self, used: Collection[str]) -> None:
        for name in self._pairs:
            if name not in used:
                raise self._misfit(name, "is not a matrix of the model")

    def first_position(self, prompt: list[int]) -> int | None:
        """Where it begins to act. An activated LoRA waits for its last invocation."""
        if not (length := len(self.invocation)):
            return 0
        starts = reversed(range(len(prompt) - length + 1))
        return next((at for at in starts if prompt[at : at + length] == self.invocation), None)

    def _add_pair(self, tensor: str) -> None:
        name, _, half = tensor.rpartition(".")
        a, b = (self._file.tensors.get(f"{name}.lora_{letter}") for letter in "ab")
        if half not in ("lora_a", "lora_b") or not a or not b:
            raise self._misfit(tensor, "is not one of a lora_a and lora_b pair")
        self._pairs[name] = a, b

    def _misfit(self, tensor: str, problem: str) -> ModelError:
        return ModelError(
            f"{self.name}: tensor {tensor[:80]} {problem}; use an adapter made for this model"
        )
