"""The keys of config.json and generation_config.json that conversion reads, validated."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AliasChoices, AliasPath, Field, PositiveFloat, model_validator

from stretto.core.fields import Fields
from stretto.weights.convert.text_files import Json, JsonFile

Count = Annotated[int, Field(gt=0, lt=2**31)]
Amount = Annotated[int, Field(ge=0, lt=2**31)]
Fraction = Annotated[float, Field(gt=0, le=1)]
TokenIds = int | list[int]
# Keys that GGUF has no place for, and the values that it assumes. Null is always accepted.
Assumed = Mapping[str, tuple[object, ...]]


class UnsupportedError(Exception):
    """A setting that the GGUF file could not express. The message names it."""


def check_assumed(given: Json, assumed: Assumed, owner: str = "") -> None:
    for key, values in assumed.items():
        if given.get(key) is not None and given[key] not in values:
            setting = f"{key} = {given[key]!r:.80}"
            raise UnsupportedError(f"{owner} with {setting}" if owner else setting)


def encoder_keys(
    whole: Json, section: str, of_the_whole: tuple[str, ...], synonyms: Mapping[str, str]
) -> Json:
    """Those of a section of config.json, over some of the whole model's."""
    given = {key: whole.get(key) for key in of_the_whole} | whole[section]
    return {synonyms.get(key, key): value for key, value in given.items() if value is not None}


class _SpecialTokens(JsonFile):
    bos_token_id: TokenIds = -1
    eos_token_id: TokenIds = -1
    pad_token_id: TokenIds = -1
    unk_token_id: TokenIds = -1


class GenerationConfig(_SpecialTokens):
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    repetition_penalty: PositiveFloat | None = None
    penalty_last_n: int | None = None


class RopeConfig(Fields):
    rope_type: str = Field("default", validation_alias=AliasChoices("rope_type", "type"))
    rope_theta: PositiveFloat | None = None
    partial_rotary_factor: Fraction | None = None
    original_max_position_embeddings: Count | None = None
    factor: PositiveFloat | None = None
    attention_factor: PositiveFloat | None = None
    beta_fast: PositiveFloat = 32.0
    beta_slow: PositiveFloat = 1.0
    truncate: bool = True
    mscale: float = 0.0
    mscale_all_dim: float = 0.0
    low_freq_factor: PositiveFloat = 1.0
    high_freq_factor: PositiveFloat = 4.0
    short_factor: list[PositiveFloat] = Field(default_factory=list)
    long_factor: list[PositiveFloat] = Field(default_factory=list)
    mrope_section: list[Amount] = Field(default_factory=list)
    llama_4_scaling_beta: float | None = None


class ModelConfig(_SpecialTokens):
    """A default here is what null means. What an absent key means is up to the family."""

    architectures: list[str] = Field(default_factory=list)
    origin: str = Field("", validation_alias="_name_or_path")
    vocab_size: Count
    hidden_size: Count
    intermediate_size: Count | None = None
    num_hidden_layers: Annotated[int, Field(gt=0, lt=2**12)]
    num_nextn_predict_layers: Amount = 0
    num_attention_heads: Count
    num_key_value_heads: Count | None = None
    head_dim: Count | None = None
    rms_norm_eps: PositiveFloat = 1e-6
    tie_word_embeddings: bool = False
    is_causal: bool = True
    sliding_window: Amount = 0
    layer_types: list[str] | None = None
    max_position_embeddings: Count = 2048
    original_max_position_embeddings: Count | None = None
    rope_theta: PositiveFloat = 10000.0
    partial_rotary_factor: Fraction = 1.0
    fp8_tile: tuple[Count, Count] | None = Field(
        None, validation_alias=AliasPath("quantization_config", "weight_block_size")
    )
    rope: RopeConfig
    local_rope: RopeConfig

    @model_validator(mode="before")
    @classmethod
    def _with_ropes(cls, given: Json) -> Json:
        """Older files say rope_scaling. Newer ones may have parameters for each type of layer."""
        scaling: Any = given.get("rope_scaling")
        parameters: Any = given.get("rope_parameters") or {}
        for nested in scaling, parameters:
            if isinstance(nested, dict) and nested.keys() & {"full_attention", "sliding_attention"}:
                rope = nested.get("full_attention") or {}
                if nested is not scaling and isinstance(scaling, dict) and isinstance(rope, dict):
                    rope = rope | scaling
                return given | {"rope": rope, "local_rope": nested.get("sliding_attention") or {}}
        return given | {"rope": scaling or parameters, "local_rope": {}}

    @property
    def layers(self) -> range:
        return range(self.num_hidden_layers)

    @property
    def key_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def rotary_fraction(self) -> float:
        return self.rope.partial_rotary_factor or self.partial_rotary_factor

    @property
    def rotary_size(self) -> int:
        return int(self.head_size * self.rotary_fraction)

    @property
    def rope_base(self) -> float:
        return self.rope.rope_theta or self.rope_theta

    @property
    def original_context(self) -> int:
        given = self.rope.original_max_position_embeddings or self.original_max_position_embeddings
        return given or self.max_position_embeddings

    @property
    def rope_factor(self) -> float:
        return self.rope.factor or self.max_position_embeddings / self.original_context

    @property
    def classifies(self) -> bool:
        return any(name.endswith("ForSequenceClassification") for name in self.architectures)

    def layers_of_type(self, kind: str, usual: list[bool]) -> list[bool]:
        """Which layers are of this type and not of full attention, if the config lists them."""
        if (types := self.layer_types) is None:
            return usual
        if len(types) != self.num_hidden_layers:
            raise UnsupportedError(f"{len(types)} layer_types for {self.num_hidden_layers} layers")
        if others := set(types) - {kind, "full_attention"}:
            raise UnsupportedError(f"layers of the type {min(others)!r}")
        return [each == kind for each in types]

    def all_but_every(self, period: int) -> list[bool]:
        return [(layer + 1) % period > 0 for layer in self.layers]

    def period_of(self, pattern: list[bool]) -> int | None:
        """The inverse of `all_but_every`."""
        period = [*pattern, False].index(False) + 1
        return period if pattern == self.all_but_every(period) else None


class ExpertsConfig(ModelConfig):
    num_experts: Count
    num_experts_per_tok: Count
    moe_intermediate_size: Count | None = None
    shared_expert_intermediate_size: Amount | None = None
    norm_topk_prob: bool = False
