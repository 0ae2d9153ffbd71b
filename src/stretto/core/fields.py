"""Validation of JSON from outside, with errors that name the field."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator

from stretto.core.errors import RequestError
from stretto.core.text import well_formed

Text = Annotated[str, AfterValidator(well_formed)]


class Fields(BaseModel):
    """Unknown fields are ignored and null means the default."""

    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return {key: value for key, value in given.items() if value is not None}
        return given

    @classmethod
    def parse(cls, given: Any) -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise RequestError(*describe(error)) from None


def describe(error: ValidationError) -> tuple[str, str]:
    """The first bad field, and what is wrong with it."""
    first = error.errors(include_input=False)[0]
    field = "".join(f"[{at}]" if isinstance(at, int) else f".{at}" for at in first["loc"])
    problem = first["msg"].removeprefix("Value error, ")
    if first["type"] == "model_type":  # pydantic's message names our class
        problem = "expected a JSON object"
    return field[1:] or "body", problem[0].lower() + problem[1:]


def as_list(given: Any) -> list[Any]:
    """Where JSON may give one value or several."""
    return given if isinstance(given, list) else [given]


def nesting(value: Any) -> int:
    """How deep a JSON value is. It does not recurse, so no depth is too much for it."""
    depth, level = 0, [value]
    while level := [each for each in level if isinstance(each, dict | list)]:
        level = [x for each in level for x in (each.values() if isinstance(each, dict) else each)]
        depth += 1
    return depth
