"""Reads a checkpoint's text and JSON files, with errors that name them."""

import json
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from stretto.core.errors import ModelError
from stretto.core.fields import Fields, describe

Json = dict[str, Any]


class JsonFile(Fields):
    @classmethod
    def of(cls, path: Path, content: object) -> Self:
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            key, problem = describe(error)
            raise ModelError(f"{path}: {key}: {problem}; repair it, or download it again") from None

    @classmethod
    def read(cls, path: Path, *, required: bool = True) -> Self:
        return cls.of(path, read_json(path, required=required))


def read_text(path: Path) -> str:
    """A text file in UTF-8 or, as Windows saves some, in UTF-16, with any line endings."""
    try:
        data = path.read_bytes()
        utf16 = data.startswith((b"\xff\xfe", b"\xfe\xff"))
        text = data.decode("utf-16" if utf16 else "utf-8-sig")
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}; download it again") from None
    except UnicodeDecodeError:
        raise ModelError(f"{path} is not UTF-8 text; save it as that") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json_value(path: Path) -> object:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path} is not valid JSON ({error}); repair or download it") from None


def read_json(path: Path, *, required: bool = True) -> Json:
    if not required and not path.exists():
        return {}
    if not isinstance(value := read_json_value(path), dict):
        raise ModelError(f"{path} is not a JSON object; download it again")
    return value
