"""A checkpoint's tokenizer and chat template, as GGUF metadata."""

import re
from typing import Any

from gguf import GGUFValueType, GGUFWriter, Keys, TokenType

from stretto.weights.convert.checkpoint import Checkpoint
from stretto.weights.convert.files import TEKKEN, has_only_tekken
from stretto.weights.convert.tekken import write_tekken
from stretto.weights.convert.text_files import Json, read_json, read_text
from stretto.weights.convert.tokenizer_json import TokenizerJson
from stretto.weights.tokenizer import keys
from stretto.weights.tokenizer.vocabulary import BYTE_TOKEN, SPACE_MARK, Kind

# Some models do not mark all of their control tokens as special.
_LOOKS_SPECIAL = re.compile(r"<\|.*\|>|<\uff5c.*\uff5c>|<unused\d+>|<pad>|<mask>")
# llama.cpp finds Gemma 4's reasoning and tool calls only if these are not control tokens.
_GEMMA4_VISIBLE = {
    *("<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>"),
    *("<|tool_response>", "<tool_response|>", '<|"|>'),
}

# A checkpoint with only tekken.json leaves its format to the library mistral-common.
_MISTRAL_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}"
    "{% if m.role == 'system' %}[SYSTEM_PROMPT]{{ m.content }}[/SYSTEM_PROMPT]"
    "{% elif m.role == 'user' %}[INST]{{ m.content }}[/INST]"
    "{% elif m.role == 'assistant' %}{{ m.content }}{{ eos_token }}"
    "{% else %}{{ raise_exception('unknown role') }}{% endif %}{% endfor %}"
)


def write_vocabulary(checkpoint: Checkpoint, writer: GGUFWriter) -> None:
    folder, size = checkpoint.folder, checkpoint.config.vocab_size
    if has_only_tekken([path.name for path in folder.iterdir()]):
        write_tekken(folder / TEKKEN, size, writer)
        writer.add_chat_template(_chat_template(checkpoint, {}) or _MISTRAL_TEMPLATE)
        return
    tokenizer = TokenizerJson(folder / "tokenizer.json")
    config = read_json(folder / "special_tokens_map.json", required=False)
    config |= read_json(folder / "tokenizer_config.json", required=False)

    metadata = tokenizer.metadata()
    kind = Kind(metadata[Keys.Tokenizer.MODEL])
    texts, types = _tokens(tokenizer, kind, size)
    metadata |= {
        Keys.Tokenizer.LIST: [_spelled(*token, kind) for token in zip(texts, types, strict=True)],
        Keys.Tokenizer.TOKEN_TYPE: [int(type_) for type_ in types],
        Keys.Tokenizer.SCORES: _scores(tokenizer, kind, texts),
        Keys.Tokenizer.MERGES: tokenizer.merges() or None,
        # GGUF has no empty list, and without the key a family's habits would apply.
        keys.STRIPS_LEFT: [-1, *(added["id"] for added in tokenizer.added if added["lstrip"])],
        keys.STRIPS_RIGHT: [-1, *(added["id"] for added in tokenizer.added if added["rstrip"])],
    }
    framing = _framing(tokenizer)
    for role in "bos", "eos", "sep":
        adds = role in framing if framing else bool(config.get(f"add_{role}_token"))
        metadata[f"tokenizer.ggml.add_{role}_token"] = adds
    for key, value in metadata.items():
        if isinstance(value, bytes):
            writer.add_array(key, value)
        elif value is not None:
            writer.add_key_value(key, value, GGUFValueType.get_type(value))

    known = framing | {"unk": _unknown(tokenizer)}
    if kind == Kind.WORDPIECE:  # llama.cpp closes its texts with the separator
        known["sep"] = framing.get("eos", -1)
    for name, token in _named_tokens(checkpoint, config, texts, known).items():
        writer.add_uint32(f"tokenizer.ggml.{name}_token_id", token)
    if template := _chat_template(checkpoint, config):
        writer.add_chat_template(template)


def _tokens(tokenizer: TokenizerJson, kind: Kind, size: int) -> tuple[list[str], list[TokenType]]:
    entries = tokenizer.model["vocab"]
    if kind == Kind.UNIGRAM:
        texts = {id_: text for id_, (text, _) in enumerate(entries)}
    else:
        texts = {id_: text for text, id_ in entries.items()}
    types = dict.fromkeys(texts, TokenType.NORMAL)
    if tokenizer.model.get("byte_fallback") and kind != Kind.BYTE_BPE:
        types |= {id_: TokenType.BYTE for id_, text in texts.items() if BYTE_TOKEN.fullmatch(text)}
    for added in tokenizer.added:
        text = texts[added["id"]] = added["content"]
        control = added["special"] or added["control"] or _LOOKS_SPECIAL.fullmatch(text)
        visible = kind == Kind.GEMMA4 and text in _GEMMA4_VISIBLE
        types[added["id"]] = (
            TokenType.CONTROL if control and not visible else TokenType.USER_DEFINED
        )
    if kind in (Kind.SENTENCEPIECE, Kind.UNIGRAM):
        types[_unknown(tokenizer)] = TokenType.UNKNOWN
    return (
        [texts.get(id_, f"[PAD{id_}]") for id_ in range(size)],
        [types.get(id_, TokenType.UNUSED) for id_ in range(size)],
    )


def _spelled(text: str, type_: TokenType, kind: Kind) -> str:
    """A token's text as GGUF has it."""
    if kind == Kind.WORDPIECE and type_ in (TokenType.NORMAL, TokenType.USER_DEFINED):
        return text[2:] if text.startswith("##") else SPACE_MARK + text
    if kind != Kind.BYTE_BPE and type_ == TokenType.USER_DEFINED:
        return text.replace(SPACE_MARK, " ")
    return text


def _scores(tokenizer: TokenizerJson, kind: Kind, texts: list[str]) -> list[float] | None:
    if kind == Kind.UNIGRAM:
        scores = [float(score) for _, score in tokenizer.model["vocab"]]
        return (scores + [0.0] * len(texts))[: len(texts)]
    if kind not in (Kind.SENTENCEPIECE, Kind.GEMMA4):
        return None
    # llama.cpp goes by scores, not by merges: the sooner a piece is made, the better.
    made = dict.fromkeys(left + right for left, right in tokenizer.model["merges"])
    ranks = {text: rank for rank, text in enumerate(made)}
    return [-float(ranks.get(text, len(ranks))) for text in texts]


def _unknown(tokenizer: TokenizerJson) -> int:
    """The model's token for what it cannot spell, or -1."""
    match tokenizer.model:
        case {"unk_id": int(token)}:
            return token
        case {"unk_token": str(text), "vocab": dict(ids)}:
            return int(ids.get(text, -1))
    return -1


def _framing(tokenizer: TokenizerJson) -> dict[str, int]:
    """The tokens that the post-processor adds, by role."""
    if not tokenizer.templates:
        return {}

    def gaps(template: list[Json]) -> list[list[int]]:
        """The tokens before, between and after the texts."""
        found: list[list[int]] = [[]]
        for part in template:
            if "seq" in part:
                found.append([])
            found[-1] += part.get("ids", [])
        return found

    before, after = gaps(tokenizer.templates["single"])
    between = gaps(tokenizer.templates["pair"])[1]
    separator = between[len(after) :] if after else []
    roles = {"bos": before, "eos": after, "sep": separator}
    return {role: tokens[0] for role, tokens in roles.items() if len(tokens) == 1}


def _named_tokens(
    checkpoint: Checkpoint, config: Json, texts: list[str], known: dict[str, int]
) -> dict[str, int]:
    def from_tokenizer(name: str) -> list[int]:
        entry = config.get(f"{name}_token")
        text = entry.get("content") if isinstance(entry, dict) else entry
        return [texts.index(text)] if text and text in texts else []

    def from_model(name: str) -> list[int]:
        sources = checkpoint.generation, checkpoint.config
        values = (getattr(source, f"{name}_token_id", -1) for source in sources)
        return [id_ for value in values for id_ in (value if isinstance(value, list) else [value])]

    # A model may have several ways to stop, and GGUF has three places for them.
    places = {"bos": ["bos"], "eos": ["eos", "eot", "eom"], "unk": ["unknown"], "pad": ["padding"]}
    found: dict[str, int] = {}
    for name, names in (places | {"sep": ["seperator"], "mask": ["mask"]}).items():
        ids = dict.fromkeys([known.get(name, -1), *from_tokenizer(name), *from_model(name)])
        found.update(zip(names, (id_ for id_ in ids if 0 <= id_ < len(texts)), strict=False))
    return found


def _chat_template(checkpoint: Checkpoint, config: Json) -> Any:
    if (path := checkpoint.folder / "chat_template.jinja").exists():
        return read_text(path)
    separate = read_json(checkpoint.folder / "chat_template.json", required=False)
    return separate.get("chat_template") or config.get("chat_template")
