"""What the converter needs to know about a family."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from stretto.weights.convert.checkpoint import Checkpoint
from stretto.weights.convert.config import Assumed, ModelConfig, check_assumed
from stretto.weights.convert.layout import Layout
from stretto.weights.convert.tensors import Tensors
from stretto.weights.convert.text_files import Json

Config = TypeVar("Config", bound=ModelConfig)
# GGUF's keys, less the architecture in front, which the tokenizer's never have. None is left out.
Parameters = dict[str, Any]

_SYNONYMS = {
    "num_local_experts": "num_experts",
    "n_routed_experts": "num_experts",
    "num_mtp_layers": "num_nextn_predict_layers",
}


@dataclass(frozen=True)
class Family(Generic[Config]):
    architecture: str
    config: type[Config]
    parameters: Callable[[Config], Parameters]
    # It sees only the parameters, so that an adapter can be converted against a GGUF file.
    layout: Callable[[Parameters], Layout]
    defaults: Json  # transformers', for absent keys
    assumed: Assumed
    synonyms: Mapping[str, str] = field(default_factory=dict)
    amend: Callable[[Checkpoint, Parameters, Tensors], None] | None = None
    usual_type: str = "q8_0"
    drafts: bool = False  # for another model, whose tokenizer and tables it borrows

    def completed(self, given: Json) -> Json:
        check_assumed(given, self.assumed)
        synonyms = {**_SYNONYMS, **self.synonyms}.items()
        renamed = {new: given[old] for old, new in synonyms if given.get(old) is not None}
        return self.defaults | renamed | given


def sizes(
    vocabulary: int, width: int, hidden: int | None, layers: int, heads: int, context: int
) -> Json:
    """The defaults that every family has."""
    return {
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": hidden,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "max_position_embeddings": context,
    }
