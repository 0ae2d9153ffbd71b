"""Soprano: a small Qwen3, and beside it the Vocos decoder that turns its states into sound."""

import re
from dataclasses import replace

from gguf import Keys, TokenType

from stretto.weights.convert.checkpoint import Checkpoint
from stretto.weights.convert.config import UnsupportedError
from stretto.weights.convert.families.qwen import QWEN3
from stretto.weights.convert.family import Parameters
from stretto.weights.convert.files import VOCODER
from stretto.weights.convert.tensors import LazyTensor, Tensors
from stretto.weights.convert.text_files import read_json
from stretto.weights.convert.torch_file import read_torch_file
from stretto.weights.tokenizer.pretokenizers import PRE_TOKENIZERS
from stretto.weights.tokenizer.vocabulary import Kind, spelled_in_bytes

# The makers' files do not say; these are in their code.
_CODEC = {"codec.sample_rate": 32_000, "codec.hop_length": 512, "codec.frames_per_token": 4}
_MARKS = "[STOP]", "[TEXT]", "[START]"
_OUTSIDE = {
    "decoder.embed": "input",
    "decoder.norm": "input_norm",
    "decoder.final_layer_norm": "output_norm",
    "head.out": "spectrum",
}
_IN_A_BLOCK = {"dwconv": "conv", "norm": "norm", "pwconv1": "ffn_up", "pwconv2": "ffn_down"}


def _amend(checkpoint: Checkpoint, parameters: Parameters, tensors: Tensors) -> None:
    stored = read_torch_file(checkpoint.folder / VOCODER)
    blocks = sum(bool(re.fullmatch(r"decoder\.convnext\.\d+\.gamma", name)) for name in stored)
    parameters |= _CODEC | {"codec.block_count": blocks} | _vocabulary(checkpoint)

    def take(name: str) -> LazyTensor:
        if name not in stored:
            raise checkpoint.lacks(f"{name} in {VOCODER}")
        return stored.pop(name)

    def add(source: str, target: str, gain: LazyTensor | None = None) -> None:
        weight, bias = take(f"{source}.weight").whole(), take(f"{source}.bias").whole()
        if gain:
            if not gain.shape == bias.shape == weight.shape[:1]:
                raise checkpoint.misfit(f"the gain of {source}", gain)
            weight, bias = weight * gain.whole()[:, None], bias * gain.whole()
        if weight.ndim == 3:  # a convolution: each output's inputs, one tap after the other
            weight = weight.transpose(0, 2, 1).reshape(len(weight), -1)
        kind = "taps" if target.endswith(".conv") else "weight"  # only weights are quantized
        tensors[f"codec.{target}.{kind}"] = LazyTensor.of(weight)
        tensors[f"codec.{target}.bias"] = LazyTensor.of(bias)

    for source, target in _OUTSIDE.items():
        add(source, target)
    for block in range(blocks):
        for source, target in _IN_A_BLOCK.items():
            gain = take(f"decoder.convnext.{block}.gamma") if source == "pwconv2" else None
            add(f"decoder.convnext.{block}.{source}", f"blk.{block}.{target}", gain)
    tensors["codec.window"] = take("head.istft.window")
    for name in stored:
        raise UnsupportedError(f"the tensor {name!r:.120} in {VOCODER}")


def _vocabulary(checkpoint: Checkpoint) -> Parameters:
    """It is BPE over characters. The model reads only ASCII, so BPE over bytes does the same."""
    content = read_json(checkpoint.folder / "tokenizer.json")
    model, words = content["model"], PRE_TOKENIZERS["soprano"].cuts[-1].pattern
    if model["type"] != "BPE" or repr(words) not in str(content["pre_tokenizer"]):
        raise UnsupportedError("a tokenizer that is not Soprano's")

    def spelled(text: str) -> str:
        return spelled_in_bytes(text.encode())

    ids = model["vocab"] | {added["content"]: added["id"] for added in content["added_tokens"]}
    texts = {id_: spelled(text) for text, id_ in ids.items()}
    # The other added tokens stand for sounds, and no text may spell them.
    types = dict.fromkeys(texts, TokenType.NORMAL)
    types |= {added["id"]: TokenType.UNUSED for added in content["added_tokens"]}
    types |= {ids[mark]: TokenType.CONTROL for mark in _MARKS}
    pairs = (pair.split(" ") if isinstance(pair, str) else pair for pair in model["merges"])
    tokens = range(checkpoint.config.vocab_size)
    return {
        Keys.Tokenizer.MODEL: Kind.BYTE_BPE.value,
        Keys.Tokenizer.PRE: "soprano",
        Keys.Tokenizer.LIST: [texts.get(id_, f"[PAD{id_}]") for id_ in tokens],
        Keys.Tokenizer.TOKEN_TYPE: [int(types.get(id_, TokenType.UNUSED)) for id_ in tokens],
        Keys.Tokenizer.MERGES: [" ".join(map(spelled, pair)) for pair in pairs] or None,
        Keys.Tokenizer.EOS_ID: ids["[STOP]"],
    }


SOPRANO = replace(QWEN3, architecture="soprano", amend=_amend, usual_type="f16")
