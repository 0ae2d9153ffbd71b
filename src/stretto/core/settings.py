"""How an engine is set up, and how a request samples."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from stretto.core.errors import StrettoError

CACHE_TYPES = ("f16", "bf16", "q8_0", "q4_0")
OUTPUT_TYPES = ("f16", "bf16", "q8_0", "q4_0")  # of a conversion
MOST_THREADS = 1024


@dataclass(frozen=True)
class EngineSettings:
    context: int = 0  # tokens in one request; 0 is the model's own limit, if that fits in memory
    parallel: int = 4  # requests that run at once
    threads: int = 0  # 0 is the physical cores that this process may use
    batch: int = 512  # tokens in one step
    cache_type_k: str = "f16"
    cache_type_v: str = "f16"
    cache_ram: int = 8192  # MiB of pages beyond one full context; -1 is what memory allows

    def __post_init__(self) -> None:
        least = {"context": 0, "parallel": 1, "threads": 0, "batch": 1, "cache_ram": -1}
        for name, bound in least.items():
            value = getattr(self, name)
            if not isinstance(value, int) or value < bound:
                raise StrettoError(f"{name} must be a whole number from {bound} up, not {value!r}")
        if self.threads > MOST_THREADS:
            raise StrettoError(f"threads must be at most {MOST_THREADS}, not {self.threads}")
        for kind in self.cache_type_k, self.cache_type_v:
            if kind not in CACHE_TYPES:
                raise StrettoError(
                    f"cache type {kind!r} is not supported; use one of: {', '.join(CACHE_TYPES)}"
                )


@dataclass(frozen=True)
class SamplingSettings:
    """The defaults are llama-server's."""

    temperature: float = 0.8
    top_k: int = 40
    top_p: float = 0.95
    min_p: float = 0.05
    repeat_last_n: int = 64
    repeat_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    ignore_eos: bool = False
    seed: int = 0

    @property
    def penalizes(self) -> bool:
        penalties = self.repeat_penalty, self.presence_penalty, self.frequency_penalty
        return self.repeat_last_n != 0 and penalties != (1, 0, 0)
