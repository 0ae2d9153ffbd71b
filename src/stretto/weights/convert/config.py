"""The keys of config.json and generation_config.json that conversion reads, validated."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AliasChoices, Field, PositiveFloat, ValidationError

from stretto.core.errors import ModelError
from stretto.core.fields import Fields, describe

Count = Annotated[int, Field(gt=0, lt=2**31)]
TokenIds = int | list[int]


class _File(Fields):
    @classmethod
    def of(cls, path: Path, content: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            key, problem = describe(error)
            raise ModelError(f"{path}: {key}: {problem}; repair it, or download it again") from None


class _SpecialTokens(_File):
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
    original_max_position_embeddings: Count | None = None
    factor: PositiveFloat | None = None
    attention_factor: PositiveFloat | None = None
    beta_fast: PositiveFloat = 32.0
    beta_slow: PositiveFloat = 1.0
    low_freq_factor: PositiveFloat = 1.0
    high_freq_factor: PositiveFloat = 4.0
    short_factor: list[PositiveFloat] = Field(default_factory=list)
    long_factor: list[PositiveFloat] = Field(default_factory=list)


class ModelConfig(_SpecialTokens):
    """The defaults are those of transformers."""

    vocab_size: Count
    hidden_size: Count
    intermediate_size: Count
    num_hidden_layers: Count
    num_attention_heads: Count
    num_key_value_heads: Count | None = None
    head_dim: Count | None = None
    hidden_act: str = "silu"
    rms_norm_eps: PositiveFloat = 1e-6
    tie_word_embeddings: bool = False
    max_position_embeddings: Count = 2048
    original_max_position_embeddings: Count | None = None
    rope_theta: PositiveFloat = 10000.0
    # Newer versions of transformers write the first name, and move rope_theta into it.
    rope: RopeConfig = Field(
        default_factory=lambda: RopeConfig.model_validate({}),
        validation_alias=AliasChoices("rope_parameters", "rope_scaling"),
    )

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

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
