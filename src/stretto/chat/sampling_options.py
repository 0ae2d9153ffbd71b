"""A request's options to the settings of its samplers."""

import math
import secrets
from dataclasses import fields, replace
from typing import Any

from stretto.chat.options import RANDOM_SEED, Options
from stretto.core.errors import RequestError
from stretto.core.sampling import SamplingSettings
from stretto.core.text import well_formed
from stretto.engine.model import Model
from stretto.weights.tokenizer import Tokenizer

_LARGEST_BIAS = 1e30


def sampling_settings(options: Options, base: SamplingSettings, model: Model) -> SamplingSettings:
    given = {field.name: getattr(options, field.name) for field in fields(SamplingSettings)}
    if options.seed in (-1, RANDOM_SEED):
        given["seed"] = secrets.randbits(31)
    given["logit_bias"] = _biases(options.logit_bias or {}, model.tokenizer)
    given["penalty_prompt"] = _penalty_prompt(options.penalty_prompt, model)
    if options.dry_base is not None and options.dry_base < 1:
        given["dry_base"] = None
    if options.dry_sequence_breakers is not None:
        given["dry_sequence_breakers"] = tuple(options.dry_sequence_breakers)
    return replace(base, **{name: value for name, value in given.items() if value is not None})


def _penalty_prompt(given: Any, model: Model) -> tuple[int, ...] | None:
    if given is None:
        return None
    tokens = model.tokenizer.encode(well_formed(given)) if isinstance(given, str) else given
    if not isinstance(tokens, list) or not all(type(token) is int for token in tokens):
        raise RequestError("penalty_prompt", "expected a text or a list of token ids")
    model.check_tokens("penalty_prompt", tokens)
    return tuple(tokens[-model.context :])


def _biases(given: Any, tokenizer: Tokenizer) -> dict[int, float]:
    """`{key: bias}` or `[[key, bias]]`. A key is an id or text, and a bias of false bans it."""
    if isinstance(given, dict):
        given = [(int(k) if _is_id(k) else k, bias) for k, bias in given.items()]
    if not isinstance(given, list):
        raise RequestError("logit_bias", "expected {token: bias} or [[token, bias]]")
    biases: dict[int, float] = {}
    for entry in given:
        match entry:
            case [bool(), _] | [_, True]:  # to Python, these would be the numbers 0 and 1
                pass
            case [int() | str() as key, int() | float() as bias] if bias >= -math.inf:
                banned = bias is False or bias < -_LARGEST_BIAS
                amount = -math.inf if banned else float(min(bias, _LARGEST_BIAS))
                for token in tokenizer.encode(well_formed(key)) if isinstance(key, str) else [key]:
                    if 0 <= token < len(tokenizer):
                        biases[token] = biases.get(token, 0) + amount
    return biases


def _is_id(key: object) -> bool:
    return isinstance(key, str) and key.removeprefix("-").isdecimal() and len(key) < 20
