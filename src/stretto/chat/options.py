"""The generation options that every way in accepts, by llama-server's names."""

import math
import secrets
from dataclasses import fields, replace
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from stretto.chat.adapters import LoraScale
from stretto.core.errors import RequestError
from stretto.core.fields import Fields, Text
from stretto.core.settings import SamplingSettings
from stretto.core.text import well_formed
from stretto.weights.tokenizer import Tokenizer

MOST_LOGPROBS = 512
RANDOM_SEED = 2**32 - 1  # how llama-server reports -1, and accepts it back

Limit = Annotated[int, Field(ge=-1)]
Penalty = Annotated[float, Field(ge=-1e6, le=1e6)]
LoraScales = Annotated[list[LoraScale], Field(fail_fast=True)]
Stops = Annotated[
    list[Annotated[Text, Field(max_length=4096)]],
    Field(max_length=256),
    BeforeValidator(lambda stop: [stop] if isinstance(stop, str) else stop),
]


class Options(Fields):
    """An option that is None takes the model's default."""

    n_predict: Limit | None = None
    max_completion_tokens: Limit | None = None
    max_tokens: Limit | None = None
    stop: Stops = Field(default_factory=list)
    n_probs: Annotated[int, Field(ge=0, le=MOST_LOGPROBS)] = 0
    cache_prompt: bool = True
    lora: LoraScales | None = None

    seed: int = -1
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    repeat_last_n: Limit | None = None
    repeat_penalty: Annotated[float, Field(ge=1e-6, le=1e6)] | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    logit_bias: Any = None
    ignore_eos: bool | None = None

    @property
    def limit(self) -> int | None:
        given = (self.n_predict, self.max_completion_tokens, self.max_tokens)
        return next((limit for limit in given if limit is not None and limit >= 0), None)

    @property
    def alternatives(self) -> int | None:
        """How many to report for each token; None reports no log-probabilities at all."""
        return self.n_probs or None

    def sampling(self, defaults: SamplingSettings, tokenizer: Tokenizer) -> SamplingSettings:
        given = {field.name: getattr(self, field.name) for field in fields(SamplingSettings)}
        given["seed"] = secrets.randbits(31) if self.seed in (-1, RANDOM_SEED) else self.seed
        given["logit_bias"] = _biases(self.logit_bias or {}, tokenizer)
        return replace(defaults, **{name: v for name, v in given.items() if v is not None})


def _biases(given: Any, tokenizer: Tokenizer) -> dict[int, float]:
    """`{key: bias}` or `[[key, bias]]`. A key is an id or text, and a bias of false bans it."""
    if isinstance(given, dict):
        given = [(int(k) if _is_id(k) else k, bias) for k, bias in given.items()]
    biases: dict[int, float] = {}
    for entry in given if isinstance(given, list) else [None]:
        match entry:
            case [bool(), _] | [_, True]:  # to Python, these would be the numbers 0 and 1
                raise RequestError(
                    "logit_bias", "a token is an id or text; a bias, a number or false"
                )
            case [int() | str() as key, int() | float() as bias] if -math.inf <= bias <= 1e30:
                tokens = tokenizer.encode(well_formed(key)) if isinstance(key, str) else [key]
                banned = bias is False or bias < -1e30
                biases |= dict.fromkeys(tokens, -math.inf if banned else float(bias))
            case _:
                raise RequestError("logit_bias", "expected {token: bias} or [[token, bias]]")
    return biases


def _is_id(key: object) -> bool:
    return isinstance(key, str) and key.removeprefix("-").isdecimal() and len(key) < 20
