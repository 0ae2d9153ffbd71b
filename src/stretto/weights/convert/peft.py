"""A PEFT folder: its settings, and the pair of matrices that it has for each module."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pydantic import Field

from stretto.core.errors import ModelError
from stretto.weights.convert.config import Amount
from stretto.weights.convert.steps import Pair
from stretto.weights.convert.stored import open_tensors
from stretto.weights.convert.tensors import FLOATS, LazyTensor
from stretto.weights.convert.text_files import JsonFile, read_json

PEFT_FILES = _CONFIG, _WEIGHTS = "adapter_config.json", "adapter_model.safetensors"

_PREFIX = "base_model.model."
_HALF = re.compile(r"(.+)\.lora_(?:embedding_([AB])|([AB])\.weight)")
# With any of these, an adapter is more than a sum of pairs.
_VARIANTS = (
    "use_dora",
    "use_qalora",
    "use_bdlora",
    "arrow_config",
    "kasa_config",
    "layer_replication",
)
# These move a part of the model's own weights into the adapter.
_CHANGING_THE_MODEL = "pissa", "olora", "corda", "astra", "loftq", "lora_ga"


class _Config(JsonFile):
    lora_alpha: float = Field(8, ge=0, lt=1e30)
    alpha_pattern: dict[str, float] = Field(default_factory=dict)
    use_rslora: bool = False
    target_parameters: list[str] = Field(default_factory=list)
    base_model_name_or_path: str = ""
    alora_invocation_tokens: list[Amount] = Field(default_factory=list)


class LowRank(NamedTuple):
    source: str  # a tensor of the adapter, for errors
    weight: str  # the checkpoint's tensor that it changes
    pair: Pair


class Peft:
    def __init__(self, folder: Path, vocabulary: int) -> None:
        if not (folder / _CONFIG).exists():
            raise ModelError(
                f"{folder} has no {_CONFIG}; name a PEFT folder, or a GGUF file itself"
            )
        if (folder / "adapter_model.bin").exists() and not (folder / _WEIGHTS).exists():
            raise ModelError(f"{folder} has no {_WEIGHTS}; save it again with a newer PEFT")
        self._folder, given = folder, read_json(folder / _CONFIG)
        if (kind := given.get("peft_type", "LORA")) != "LORA":
            raise self._unsupported(f"the type {kind!r:.80}")
        self.config = _Config.of(folder / _CONFIG, given)
        self.alpha = self.config.lora_alpha or 1.0  # to a reader of GGUF, 0 means no scaling
        self._halves: dict[str, dict[str, tuple[str, LazyTensor]]] = {}
        for name, tensor in open_tensors(folder / _WEIGHTS).items():
            if match := _HALF.fullmatch(name.removeprefix(_PREFIX)):
                self._halves.setdefault(match[1], {})[match[2] or match[3]] = name, tensor
            # Beside the pair for a table of tokens, PEFT saves a copy of the table.
            elif not name.endswith(".base_layer.weight"):
                dora = "lora_magnitude_vector" in name
                kind = "part of DoRA" if dora else "a whole weight (from modules_to_save or bias)"
                raise self._unsupported(f"the tensor {name[:150]}, {kind}")
            elif tensor.shape[0] != vocabulary:
                raise self.misfit(name, f"has {tensor.shape[0]} rows, for {vocabulary} tokens")
        if variant := next(filter(given.get, _VARIANTS), None):
            raise self._unsupported(variant)
        if (start := str(given.get("init_lora_weights"))).lower().startswith(_CHANGING_THE_MODEL):
            raise self._unsupported(f"init_lora_weights = {start!r:.80}")

    def low_ranks(self, experts: tuple[int, ...]) -> Iterator[LowRank]:
        """Scaled for a reader that applies alpha / rank.

        `experts` is the shape of the model's stack of down projections, if it has one.
        """
        for module, halves in self._halves.items():
            source, (a, b) = self._pair(halves)
            key, weight = module, f"{module}.weight"
            if (whole := module.removesuffix(".base_layer")).endswith(".experts"):
                if len(experts) != 3 or len(a) % experts[0]:
                    raise self.misfit(source, "does not fit the model's experts")
                # All experts share one pair of tensors, and only its shape says what it is for.
                part = "down_proj" if (len(b), a.shape[1]) == experts[1:] else "gate_up_proj"
                key = weight = f"{whole}.{part}"
                a = a.reshape(experts[0], -1, a.shape[1])
                b = b.reshape(len(b), -1, experts[0]).transpose(2, 0, 1)
            elif weight.endswith(tuple(self.config.target_parameters)):
                key = weight
            yield LowRank(source, weight, (a, b * self._correction(key, b.shape[-1])))

    def misfit(self, tensor: str, problem: str) -> ModelError:
        return ModelError(
            f"{self._folder}: tensor {tensor[:150]} {problem}; use an adapter made for this model"
        )

    def _pair(self, halves: dict[str, tuple[str, LazyTensor]]) -> tuple[str, Pair]:
        source = next(iter(halves.values()))[0]
        if len(halves) == 2:
            a, b = (halves[letter][1] for letter in "AB")
            matrices = all(len(t.shape) == 2 and all(t.shape) and t.kind == FLOATS for t in (a, b))
            if matrices and a.shape[0] == b.shape[1]:
                return source, (a.whole(), b.whole())
        raise self.misfit(source, "is not one of a pair of matrices of one rank")

    def _correction(self, key: str, rank: int) -> float:
        patterns = self.config.alpha_pattern
        try:
            own = (alpha for p, alpha in patterns.items() if re.fullmatch(rf"(.*\.)?({p})", key))
            alpha = next(own, self.config.lora_alpha)
        except re.error as error:
            raise ModelError(
                f"{self._folder / _CONFIG}: alpha_pattern: {error}; repair it"
            ) from None
        return alpha / self.alpha * (float(rank**0.5) if self.config.use_rslora else 1)

    def _unsupported(self, feature: str) -> ModelError:
        return ModelError(
            f"{self._folder} has {feature}, which is not supported; "
            "merge the adapter into its model, and convert that"
        )
