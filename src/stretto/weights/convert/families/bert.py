"""BERT and XLM-RoBERTa, as embedders and as rerankers."""

from dataclasses import replace

from gguf import PoolingType
from pydantic import Field, PositiveFloat

from stretto.weights.convert.config import Amount, Count, ModelConfig
from stretto.weights.convert.family import Family, Parameters, sizes
from stretto.weights.convert.layout import Layout, Names, Part, Renames
from stretto.weights.convert.steps import Rows

TABLES: Names = {
    "embeddings.word_embeddings": "token_embd",
    "embeddings.token_type_embeddings": "token_types",
    "embeddings.LayerNorm": "token_embd_norm",
}
_BLOCK: Names = {
    "attention.self.query": "attn_q",
    "attention.self.key": "attn_k",
    "attention.self.value": "attn_v",
    "attention.output.dense": "attn_output",
    "attention.output.LayerNorm": "attn_output_norm",
    "intermediate.dense": "ffn_up",
    "output.dense": "ffn_down",
    "output.LayerNorm": "layer_output_norm",
}
_CLASSIFIER: Names = {
    "pooler.dense": "cls",
    "classifier": "cls.output",
    "classifier.dense": "cls",
    "classifier.out_proj": "cls.output",
}
_RENAMES: Renames = (
    (r"^(bert|roberta|nomic_bert)\.", ""),
    (r"\.gamma$", ".weight"),
    (r"\.beta$", ".bias"),
)
_FOR_TRAINING = r"cls\.|lm_head\.|embeddings\.(position|token_type)_ids$"


class EncoderConfig(ModelConfig):
    layer_norm_eps: PositiveFloat = 1e-12
    type_vocab_size: Count = 2
    id2label: dict[int, str] = Field(default={0: "LABEL_0", 1: "LABEL_1"}, min_length=1)


class _RobertaConfig(EncoderConfig):
    pad_token_id: Amount = 1


def encoder_parameters(config: EncoderConfig) -> Parameters:
    labels = [label for _, label in sorted(config.id2label.items())]
    return {
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "attention.head_count": config.num_attention_heads,
        "attention.layer_norm_epsilon": config.layer_norm_eps,
        "attention.causal": False,
        "pooling_type": int(PoolingType.RANK) if config.classifies else None,
        "classifier.output_labels": labels if config.classifies else None,
        "tokenizer.ggml.token_type_count": config.type_vocab_size,
    }


def encoder_layout(parameters: Parameters, own: Layout) -> Layout:
    """Adds the classifier if there is one. Without it, nothing reads the pooler."""
    layout = replace(own, renames=(*_RENAMES, *own.renames))
    if parameters.get("pooling_type") == PoolingType.RANK:
        return replace(layout, outside={**own.outside, **_CLASSIFIER}, skipped=_FOR_TRAINING)
    return replace(layout, skipped=rf"pooler\.|{_FOR_TRAINING}")


def _roberta(config: _RobertaConfig) -> Parameters:
    """Its first token has the position after that of the padding token."""
    context = config.max_position_embeddings - config.pad_token_id - 1
    return encoder_parameters(config) | {"context_length": context}


def _layout(parameters: Parameters) -> Layout:
    positions = Part("position_embd", Rows(lambda rows: rows[-parameters["context_length"] :]))
    tables = {**TABLES, "embeddings.position_embeddings": positions}
    return encoder_layout(parameters, Layout("encoder.layer", tables, _BLOCK))


_DEFAULTS = sizes(30522, 768, 3072, 12, 12, 512) | {"tie_word_embeddings": True}
_ASSUMED = {
    "hidden_act": ("gelu",),
    "position_embedding_type": ("absolute",),
    "is_decoder": (False,),
}

BERT = Family(
    "bert", EncoderConfig, encoder_parameters, _layout, _DEFAULTS, _ASSUMED, usual_type="f16"
)
XLM_ROBERTA = Family(
    "bert", _RobertaConfig, _roberta, _layout, _DEFAULTS, _ASSUMED, usual_type=BERT.usual_type
)
