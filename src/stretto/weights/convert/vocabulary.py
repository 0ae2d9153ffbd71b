"""A checkpoint's tokenizer and chat template, as GGUF metadata."""

import json
from typing import Any

from gguf import GGUFWriter, TokenType

from stretto.core.errors import ModelError
from stretto.weights.convert.checkpoint import Checkpoint, read_json, read_text
from stretto.weights.pretokenizers import DIGIT, GPT2_WORDS, PRE_TOKENIZERS

Json = dict[str, Any]


def write_vocabulary(checkpoint: Checkpoint, writer: GGUFWriter) -> None:
    folder = checkpoint.folder
    tokenizer = read_json(folder / "tokenizer.json")
    config = read_json(folder / "special_tokens_map.json", required=False)
    config |= read_json(folder / "tokenizer_config.json", required=False)

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_pre_tokenizer_name(checkpoint, tokenizer))
    texts, types = _tokens(tokenizer, checkpoint.config.vocab_size)
    writer.add_token_list(texts)
    writer.add_token_types(types)
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])

    for name, token in _named_tokens(checkpoint, config, texts).items():
        writer.add_uint32(f"tokenizer.ggml.{name}_token_id", token)
    writer.add_add_bos_token(_adds_bos(tokenizer, config))
    if template := _chat_template(checkpoint, config):
        writer.add_chat_template(template)


def _tokens(tokenizer: Json, size: int) -> tuple[list[str], list[int]]:
    known = {id_: (text, TokenType.NORMAL) for text, id_ in tokenizer["model"]["vocab"].items()}
    for added in tokenizer.get("added_tokens") or []:
        text = added["content"]
        control = added.get("special") or (text.startswith("<|") and text.endswith("|>"))
        known[added["id"]] = text, TokenType.CONTROL if control else TokenType.USER_DEFINED
    entries = [known.get(id_, (f"[PAD{id_}]", TokenType.UNUSED)) for id_ in range(size)]
    return [text for text, _ in entries], [int(kind) for _, kind in entries]


def _steps(component: Json | None, key: str) -> list[Json]:
    """A tokenizer component as a flat list, whether or not it is a sequence."""
    if not component:
        return []
    if component["type"] != "Sequence":
        return [component]
    return [step for inner in component[key] for step in _steps(inner, key)]


def _pre_tokenizer_name(checkpoint: Checkpoint, tokenizer: Json) -> str:
    steps, model = _steps(tokenizer.get("pre_tokenizer"), "pretokenizers"), tokenizer["model"]
    byte_level = model.get("byte_level") or any(step["type"] == "ByteLevel" for step in steps)
    if model.get("type", "BPE") != "BPE" or not byte_level:
        raise ModelError(
            f"the tokenizer of {checkpoint.folder} is not byte-level BPE, the one supported kind; "
            "use a model such as Llama 3 or SmolLM2"
        )
    patterns = tuple(pattern for step in steps if (pattern := _pattern(step)))
    names = [name for name, rule in PRE_TOKENIZERS.items() if rule.patterns == patterns]
    if not names:
        raise ModelError(
            f"the pre-tokenizer of {checkpoint.folder} is not supported "
            f"({json.dumps(patterns)[:200]}); use a GGUF of this model"
        )
    whole_words = bool(model.get("ignore_merges"))
    return next((n for n in names if PRE_TOKENIZERS[n].whole_words == whole_words), names[0])


def _pattern(step: Json) -> str | None:
    """The regex that a pre-tokenizer step amounts to; anything unusual matches no known rule."""
    match step:
        case {"type": "ByteLevel"} if not step.get("add_prefix_space"):
            return GPT2_WORDS if step.get("use_regex", True) else None
        case {"type": "Digits", "individual_digits": True}:
            return DIGIT
        case {"type": "Split", "pattern": {"Regex": str(regex) | {"pattern": str(regex)}}}:
            return regex
    return str(step["type"])


def _named_tokens(checkpoint: Checkpoint, config: Json, texts: list[str]) -> dict[str, int]:
    def from_tokenizer(name: str) -> list[int]:
        entry = config.get(f"{name}_token")
        text = entry.get("content") if isinstance(entry, dict) else entry
        return [texts.index(text)] if text in texts else []

    def from_model(name: str) -> list[int]:
        values = (
            getattr(c, f"{name}_token_id") for c in (checkpoint.generation, checkpoint.config)
        )
        ids = [id_ for value in values for id_ in (value if isinstance(value, list) else [value])]
        return [id_ for id_ in ids if 0 <= id_ < len(texts)]

    # A model may have several ways to stop, and GGUF has three places for them.
    keys = {"bos": ["bos"], "eos": ["eos", "eot", "eom"], "unk": ["unknown"], "pad": ["padding"]}
    found: dict[str, int] = {}
    for name, places in keys.items():
        found.update(
            zip(places, dict.fromkeys(from_tokenizer(name) + from_model(name)), strict=False)
        )
    return found


def _adds_bos(tokenizer: Json, config: Json) -> bool:
    for step in _steps(tokenizer.get("post_processor"), "processors"):
        if step["type"] == "TemplateProcessing":
            return "SpecialToken" in step["single"][0]
    return bool(config.get("add_bos_token"))


def _chat_template(checkpoint: Checkpoint, config: Json) -> Any:
    if (path := checkpoint.folder / "chat_template.jinja").exists():
        return read_text(path)
    separate = read_json(checkpoint.folder / "chat_template.json", required=False)
    return separate.get("chat_template") or config.get("chat_template")
