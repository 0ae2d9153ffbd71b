"""The generation options that every way in accepts, by llama-server's names."""

from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from stretto.chat.adapters import LoraScale
from stretto.chat.draft_options import Prediction, Speculative, nested_speculative
from stretto.core.fields import Fields, Text
from stretto.core.sampling import sampler_names
from stretto.sampling.bans import MOST_HELD

MOST_LOGPROBS = 512
RANDOM_SEED = 2**32 - 1  # how llama-server reports -1, and accepts it back
GRAMMAR_FIELDS = ("grammar", "json_schema", "regex")  # the first that is given wins


def _clamp(low: float, high: float) -> Callable[[float], float]:
    return lambda value: min(max(value, low), high)


def _one_or_many(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


def _chain(given: Any) -> Any:
    is_names = isinstance(given, list | tuple) and all(isinstance(name, str) for name in given)
    return sampler_names(given) if is_names or isinstance(given, str) else given


Limit = Annotated[int, Field(ge=-1)]
Count = Annotated[int, Field(ge=0, le=2**31)]
Moderate = Annotated[float, Field(ge=-1e6, le=1e6)]
Share = Annotated[float, AfterValidator(_clamp(0.0, 1.0))]
Heat = Annotated[float, AfterValidator(_clamp(0.0, 1e30))]
LoraScales = Annotated[list[LoraScale], Field(fail_fast=True)]
Phrase = Annotated[Text, Field(max_length=4096)]
Phrases = Annotated[list[Phrase], Field(max_length=256), BeforeValidator(_one_or_many)]
ManyPhrases = Annotated[list[Phrase], Field(max_length=20_000), BeforeValidator(_one_or_many)]
Rules = Annotated[list[Annotated[Text, Field(max_length=80)]], Field(max_length=64)]


class GrammarTrigger(Fields):
    type: Annotated[int, Field(ge=0, le=3)]  # a token, a word, a regex anywhere, or on all output
    value: Phrase = ""
    token: int | None = None


class Options(Fields):
    """An option that is left out takes the server's default, or else the model's."""

    n_predict: Limit | None = None
    max_completion_tokens: Limit | None = None
    max_tokens: Limit | None = None
    stop: Phrases = Field(default_factory=list)
    n_indent: Count = 0
    t_max_predict_ms: Annotated[float, Field(le=1e15)] = -1
    n_probs: Annotated[int, Field(ge=0, le=MOST_LOGPROBS)] = 0
    post_sampling_probs: bool = False
    cache_prompt: bool = True
    n_cache_reuse: Count = 0
    n_keep: Annotated[int, Field(ge=-1, le=2**31)] = 0
    n_discard: Count = 0
    lora: LoraScales | None = None

    seed: int = -1
    samplers: Annotated[tuple[str, ...], BeforeValidator(_chain)] | None = None
    temperature: Heat | None = None
    dynatemp_range: Heat | None = None
    dynatemp_exponent: Heat | None = None
    top_k: int | None = None
    top_p: Share | None = None
    min_p: Share | None = None
    typical_p: float | None = None
    tfs_z: float | None = None
    top_n_sigma: Moderate | None = None
    min_keep: Count | None = None
    xtc_probability: Share | None = None
    xtc_threshold: Share | None = None
    repeat_last_n: Limit | None = None
    repeat_penalty: Annotated[float, Field(ge=1e-6, le=1e6)] | None = None
    presence_penalty: Moderate | None = None
    frequency_penalty: Moderate | None = None
    penalize_nl: bool | None = None
    penalty_prompt: Any = None
    dry_multiplier: Moderate | None = None
    dry_base: float | None = None
    dry_allowed_length: Count | None = None
    dry_penalty_last_n: Limit | None = None
    dry_sequence_breakers: Phrases | None = None
    mirostat: Annotated[int, Field(ge=0, le=2)] | None = None
    mirostat_tau: Moderate | None = None
    mirostat_eta: Moderate | None = None
    adaptive_target: float | None = None
    adaptive_decay: Annotated[float, Field(ge=0, le=0.99)] | None = None
    adaptive_updt_w_cur: bool | None = None
    logit_bias: Any = None
    ignore_eos: bool | None = None

    grammar: Text = ""
    json_schema: Any = None
    regex: Text = ""
    grammar_lazy: bool = False
    grammar_triggers: Annotated[list[GrammarTrigger], Field(max_length=256)] = Field(
        default_factory=list
    )
    preserved_tokens: ManyPhrases = Field(default_factory=list)

    reasoning_budget_tokens: Limit | None = None
    reasoning_budget_message: Phrase | None = None
    reasoning_budget_start_tag: Phrase = ""
    reasoning_budget_end_tag: Phrase = ""
    reasoning_budget_end_tags: Phrases = Field(default_factory=list)
    generation_prompt: Text = ""

    banned_strings: ManyPhrases = Field(default_factory=list)
    banned_regex: Phrases = Field(default_factory=list)
    banned_regex_case_insensitive: Phrases = Field(default_factory=list)
    banbuffer_size: Annotated[int, Field(ge=0, le=MOST_HELD)] = 0
    banned_n: Limit = 1
    banned_bias: Annotated[float, Field(ge=-1e30, le=1e30)] = -999
    rewind_count_max: Limit = -1
    saturate_predict: bool = False

    allowlist_rules: Annotated[list[Rules], Field(max_length=16)] = Field(default_factory=list)
    allowlist_keywords: Phrases = Field(default_factory=list)
    allowlist_piece_array: Phrases = Field(default_factory=list)
    allowlist_keyword_delay: Count = 0

    speculative: Speculative | None = None
    prediction: Prediction | None = None

    @model_validator(mode="before")
    @classmethod
    def _without_dots(cls, given: Any) -> Any:
        return nested_speculative(given)

    @property
    def limit(self) -> int | None:
        given = (self.n_predict, self.max_completion_tokens, self.max_tokens)
        return next((limit for limit in given if limit is not None and limit >= 0), None)

    @property
    def alternatives(self) -> int | None:
        """How many to report for each token; None reports no log-probabilities at all."""
        return self.n_probs or None

    @property
    def grammar_field(self) -> str | None:
        return next((n for n in GRAMMAR_FIELDS if getattr(self, n) not in (None, "")), None)

    def over(self, defaults: "Options") -> Self:
        """These options, with the defaults for those that were left out."""
        names = defaults.model_fields_set - self.model_fields_set
        if self.grammar_field:
            names -= {*GRAMMAR_FIELDS}
        if self.limit is not None:
            names -= {"n_predict", "max_completion_tokens", "max_tokens"}
        taken = {name: getattr(defaults, name) for name in names}
        if self.limit is None and defaults.limit is not None:
            taken["n_predict"] = defaults.limit
        return self.model_copy(update=taken) if taken else self
