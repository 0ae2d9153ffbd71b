"""How a request samples, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field

DEFAULT_CHAIN = (
    *("penalties", "dry", "top_n_sigma", "top_k", "tfs_z", "typ_p"),
    *("top_p", "min_p", "xtc", "temperature"),
)


@dataclass(frozen=True)
class SamplingSettings:
    """The names and the defaults are llama-server's."""

    temperature: float = 0.8
    top_k: int = 40
    top_p: float = 0.95
    min_p: float = 0.05
    typical_p: float = 1.0
    tfs_z: float = 1.0
    top_n_sigma: float = -1.0
    min_keep: int = 0
    xtc_probability: float = 0.0
    xtc_threshold: float = 0.1
    dynatemp_range: float = 0.0
    dynatemp_exponent: float = 1.0

    repeat_last_n: int = 64
    repeat_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    penalize_nl: bool = True
    penalty_prompt: tuple[int, ...] | None = None

    dry_multiplier: float = 0.0
    dry_base: float = 1.75
    dry_allowed_length: int = 2
    dry_penalty_last_n: int = 64
    dry_sequence_breakers: tuple[str, ...] = ("\n", ":", '"', "*")

    mirostat: int = 0
    mirostat_tau: float = 5.0
    mirostat_eta: float = 0.1
    adaptive_target: float = -1.0
    adaptive_decay: float = 0.9
    adaptive_updt_w_cur: bool = True

    samplers: tuple[str, ...] = DEFAULT_CHAIN
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    ignore_eos: bool = False
    seed: int = 0

    @property
    def penalizes(self) -> bool:
        penalties = self.repeat_penalty, self.presence_penalty, self.frequency_penalty
        return self.repeat_last_n != 0 and penalties != (1, 0, 0)
