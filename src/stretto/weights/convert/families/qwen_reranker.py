"""Qwen3's reranker: a language model that is asked whether a document fits, yes or no."""

import re

import numpy as np
from gguf import PoolingType

from stretto.weights.convert.checkpoint import Checkpoint
from stretto.weights.convert.config import UnsupportedError
from stretto.weights.convert.family import Parameters
from stretto.weights.convert.plan import EMBEDDINGS, HEAD
from stretto.weights.convert.tensors import Array, LazyTensor, Tensors
from stretto.weights.convert.tokenizer_json import TokenizerJson

_CLASSIFIER = "cls.output.weight"
# The prompt that it was trained with.
_TEMPLATE = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and "
    'the Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>\n'
    "<|im_start|>user\n<Instruct>: Given a web search query, retrieve relevant passages that "
    "answer the query\n<Query>: {query}\n<Document>: {document}<|im_end|>\n"
    "<|im_start|>assistant\n<think>\n\n</think>\n\n"
)


def add_ranking(checkpoint: Checkpoint, parameters: Parameters, tensors: Tensors) -> None:
    if _CLASSIFIER in tensors:
        rows = _from_classifier(tensors[_CLASSIFIER].whole())
    elif _is_reranker(checkpoint):
        rows = _from_head(checkpoint, tensors.pop(HEAD, tensors[EMBEDDINGS]))
    else:
        return
    if len(rows) == 1:  # beside 0, the softmax of a score is its sigmoid
        rows = np.concatenate([rows, np.zeros_like(rows)])
    tensors[_CLASSIFIER] = LazyTensor.of(rows)
    parameters |= {
        "pooling_type": int(PoolingType.RANK),
        "classifier.output_labels": ["yes", "no"],
        "tokenizer.chat_template.rerank": _TEMPLATE,
        "tokenizer.chat_templates": ["rerank"],
    }


def _is_reranker(checkpoint: Checkpoint) -> bool:
    """Its config and its tensors are those of a chat model."""
    card = checkpoint.folder / "README.md"
    titles = re.findall("(?m)^# .*", card.read_text("utf-8", "replace")) if card.is_file() else []
    names = checkpoint.name, checkpoint.config.origin, *titles[:1]
    return bool(checkpoint.modules.score) or any("qwen3-reranker" in n.lower() for n in names)


def _from_classifier(rows: Array) -> Array:
    if len(rows) > 2:
        raise UnsupportedError(f"a classifier of {len(rows)} labels")
    return rows[::-1]  # of two labels, the second is the positive one


def _from_head(checkpoint: Checkpoint, head: LazyTensor) -> Array:
    if score := checkpoint.modules.score:
        tokens = [each for each in (score.true_token_id, score.false_token_id) if each is not None]
    else:
        vocabulary = TokenizerJson(checkpoint.folder / "tokenizer.json").model["vocab"]
        tokens = [vocabulary["yes"], vocabulary["no"]]
    if max(tokens) >= head.shape[0]:
        raise UnsupportedError(f"the answer token {max(tokens)}, beyond its vocabulary")
    return np.concatenate([head.read(token, token + 1) for token in tokens])
