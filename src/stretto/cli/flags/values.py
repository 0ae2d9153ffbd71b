"""From a flag's words to its value. Each reader raises ValueError with what it expected."""

import json
import math
import re
from collections.abc import Callable
from datetime import date
from typing import Any

from stretto.core.settings import Override, Scaled

TRUE, FALSE = ("on", "1", "true", "enabled"), ("off", "0", "false", "disabled")


def whole(least: int = -(2**31), most: int = 2**31 - 1) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not re.fullmatch(r"\s*[+-]?[0-9]{1,30}\s*", text):
            raise ValueError(f"expected a whole number, not {text!r}")
        if not least <= (value := int(text)) <= most:
            raise ValueError(f"must be from {least} to {most}, not {value}")
        return value

    return read


def number(text: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise ValueError(f"expected a number, not {text!r}")


def between(least: float, most: float, *, unset: float) -> Callable[[str], float | None]:
    """`unset` is how llama-server's flag says that the model decides."""

    def read(text: str) -> float | None:
        if (value := number(text)) != unset and not least <= value <= most:
            raise ValueError(f"must be from {least:g} to {most:g}, or {unset:g}; not {text}")
        return None if value == unset else value

    return read


def boolean(text: str) -> bool:
    if (word := text.strip().lower()) not in (*TRUE, *FALSE):
        raise ValueError(f"expected on or off, not {text!r}")
    return word in TRUE


def boolean_or_auto(text: str) -> bool | None:
    return None if text.strip().lower() in ("auto", "-1") else boolean(text)


def choice(*choices: str) -> Callable[[str], str]:
    def read(text: str) -> str:
        if (word := text.strip().lower()) not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}; not {text!r}")
        return word

    return read


def day(text: str) -> date:
    try:
        return date.fromisoformat(text.strip())
    except ValueError:
        raise ValueError(f"expected a date as YYYY-MM-DD, not {text!r}") from None


def one(text: str) -> list[str]:
    return [text]


def comma_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def nonempty_list(text: str) -> list[str]:
    if not (items := comma_list(text)):
        raise ValueError("must not be empty")
    return items


def json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not valid JSON ({error})") from None
    if not isinstance(value, dict):
        raise ValueError("expected a JSON object")
    return value


def unscaled(text: str) -> list[Scaled]:
    return [(path, 1.0) for path in text.split(",") if path]


def scaled(text: str, scale: str = "") -> list[Scaled]:
    pairs = [[text, scale]] if scale else [entry.rsplit(":", 1) for entry in text.split(",")]
    try:
        return [(path, float(factor)) for path, factor in pairs]
    except ValueError:
        raise ValueError("expected FILE:SCALE,... or FILE SCALE") from None


def logit_bias(text: str) -> list[list[float]]:
    if not (match := re.fullmatch(r"([0-9]{1,10})([+-].+)", text.strip())):
        raise ValueError(f"expected ID+BIAS or ID-BIAS, not {text!r}")
    banned = match[2].lower() in ("-inf", "-infinity")
    return [[int(match[1]), False if banned else number(match[2])]]


def overrides(text: str) -> list[Override]:
    """A comma divides two only where a key and a type follow it, so strings may hold commas."""
    readers: dict[str, Callable[[str], int | float | str]] = {
        "int": whole(-(2**63), 2**63 - 1),
        "float": number,
        "bool": boolean,
        "str": str,
    }
    found = []
    for entry in re.split(r",\s*(?=[\w.-]+=\w+:)", text):
        match = re.fullmatch(r"([^=]+)=(\w+):(.*)", entry, re.DOTALL)
        if not match or match[2] not in readers:
            raise ValueError(f"expected KEY=TYPE:VALUE with int, float, bool or str; not {entry!r}")
        found.append((match[1], readers[match[2]](match[3])))
    return found


def unescaped(text: str) -> str:
    """The escapes that llama-server knows in stop strings and breakers."""
    letters = {"n": "\n", "r": "\r", "t": "\t"}

    def character(escape: re.Match[str]) -> str:
        return chr(int(escape[2], 16)) if escape[2] else letters.get(escape[1], escape[1])

    return re.sub(r"""\\(?:([nrt'"\\])|x([0-7][0-9a-fA-F]))""", character, text)
