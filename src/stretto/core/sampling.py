"""How a request samples, as plain data."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

DEFAULT_CHAIN = (
    *("penalties", "dry", "top_n_sigma", "top_k", "tfs_z", "typ_p"),
    *("top_p", "min_p", "xtc", "temperature"),
)
# Each sampler's letters and other names, in llama.cpp and ik_llama.cpp
_SPELLINGS = {
    "penalties": ("e", ()),
    "dry": ("d", ()),
    "top_n_sigma": ("sn", ()),
    "top_k": ("k", ()),
    "tfs_z": ("f", ("tfs",)),
    "typ_p": ("y", ("typ", "typical", "typicalp")),
    "top_p": ("p", ("nucleus",)),
    "min_p": ("m", ()),
    "xtc": ("x", ()),
    "temperature": ("t", ("temp",)),
    "adaptive_p": ("aw", ()),
    "infill": ("i", ()),
}
_BY_LETTER = {letter: name for name, (letters, _) in _SPELLINGS.items() for letter in letters}
_BY_NAME = {
    spelling: name
    for name, (_, others) in _SPELLINGS.items()
    for spelling in (name.replace("_", ""), *others)
}


def sampler_names(given: str | Sequence[str]) -> tuple[str, ...]:
    """From names, "name;name" or letters. Unknown ones are skipped, and each runs once."""
    words = re.split("[;,]", given) if isinstance(given, str) else given
    names = [_BY_NAME.get(re.sub(r"[-_\s]", "", word.lower())) for word in words]
    if isinstance(given, str) and len(words) == 1 and not names[0]:
        names = [_BY_LETTER.get(letter) for letter in given]
    return tuple(dict.fromkeys(filter(None, names)))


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


def active_samplers(s: SamplingSettings) -> list[str]:
    """Those of the chain that their settings do not switch off."""
    if s.mirostat:
        return ["temperature"]
    is_on = {
        "penalties": s.penalizes,
        "dry": s.dry_multiplier != 0 and s.dry_penalty_last_n != 0,
        "top_n_sigma": s.top_n_sigma > 0,
        "top_k": s.top_k > 0,
        "tfs_z": s.tfs_z < 1,
        "typ_p": s.typical_p < 1,
        "top_p": s.top_p < 1,
        "min_p": s.min_p > 0,
        "xtc": s.xtc_probability > 0 and s.xtc_threshold <= 0.5,
        "adaptive_p": s.adaptive_target >= 0,
    }
    return [name for name in s.samplers if is_on.get(name, True)]
