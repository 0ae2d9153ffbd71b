"""A request's `speculative.*` fields and its `prediction`, over the server's flags."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AliasChoices, Field, model_validator

from stretto.core.draft_syntax import draft_type
from stretto.core.drafting import DEEPEST_DRAFT, DraftOptions, Stage
from stretto.core.fields import Fields, Text
from stretto.weights.tokenizer import Tokenizer

_CHARACTERS_PER_TOKEN = 8  # generous; it only bounds the work for a prediction that cannot fit


def _length(given: int) -> int | None:
    return None if given < 0 else min(given, DEEPEST_DRAFT)


_Type = Annotated[str, AfterValidator(draft_type)]
_Length = Annotated[int, Field(ge=-1), AfterValidator(_length)]
_Size = Annotated[int, Field(ge=1, le=2**31)]


class _Settings(Fields):
    n_max: _Length | None = None
    n_min: _Length | None = None
    p_min: Annotated[float, Field(ge=0, le=1)] | None = None
    ngram_size_n: _Size | None = None
    ngram_size_m: _Size | None = None
    ngram_min_hits: _Size | None = Field(
        default=None, validation_alias=AliasChoices("ngram_min_hits", "ngram_m_hits")
    )

    def over(self, stage: Stage) -> Stage:
        sizes = self.ngram_size_n, self.ngram_size_m, self.ngram_min_hits
        return Stage(stage.type, self.n_max, self.n_min, self.p_min, *sizes).over(stage)


class _Stage(_Settings):
    type: _Type


class Speculative(_Settings):
    type: Annotated[str, Field(max_length=200)] | None = None  # several, with commas
    stages: Annotated[list[_Stage], Field(max_length=16)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_switch(cls, given: Any) -> Any:
        """`/slots` reports it as true or false."""
        return ({} if given else {"n_max": 0}) if isinstance(given, bool) else given

    @model_validator(mode="after")
    def _with_stages(self) -> "Speculative":
        if self.type and not self.stages:
            self.stages = [_Stage(type=draft_type(name)) for name in self.type.split(",")]
        return self


class _TextPart(Fields):
    type: Literal["text"] = "text"
    text: Text


class Prediction(Fields):
    type: Literal["content"] = "content"
    content: Annotated[list[_TextPart], Field(fail_fast=True)]

    @model_validator(mode="before")
    @classmethod
    def _with_parts(cls, given: Any) -> Any:
        match given:
            case str(text):
                return {"content": [{"text": text}]}
            case {"content": str(text)}:
                return given | {"content": [{"text": text}]}
        return given


def nested_speculative(given: Any) -> Any:
    """A body with its flat keys, such as `speculative.n_max`, moved into the object."""
    if not isinstance(given, dict):
        return given
    flat = {
        key.removeprefix("speculative."): value
        for key, value in given.items()
        if isinstance(key, str) and key.startswith("speculative.") and value is not None
    }
    if flat and isinstance(nested := given.get("speculative") or {}, dict):
        return given | {"speculative": nested | flat}
    return given


def draft_options(given: Speculative | None, flags: DraftOptions) -> DraftOptions:
    if given is None:
        return flags
    named = flags.named
    if given.stages:
        usual = {stage.type: stage for stage in named}
        named = tuple(each.over(usual.get(each.type, Stage(each.type))) for each in given.stages)
    return DraftOptions.of(given.over(stage) for stage in named)


def with_prediction(
    options: DraftOptions, given: Prediction | None, tokenizer: Tokenizer, context: int
) -> DraftOptions:
    if given is None or options.stages == ():
        return options
    text = "".join(part.text for part in given.content)[: context * _CHARACTERS_PER_TOKEN]
    return replace(options, prediction=tuple(tokenizer.encode(text, parse_control=False)[:context]))
