"""A prompt that asks a code model for the text between a prefix and a suffix."""

from typing import Annotated

from pydantic import Field

from stretto.chat.service import Service
from stretto.core.errors import UnsupportedError
from stretto.core.fields import Fields, Text
from stretto.core.settings import EngineSettings
from stretto.engine.model import Model
from stretto.weights.tokenizer import Tokenizer

# A mark's keys in GGUF, and how vocabularies spell it if the file has none of those
_MARKS = {
    "prefix": (
        ("fim_pre", "prefix"),
        (
            "<|fim_prefix|>",
            "<fim-prefix>",
            "<fim_prefix>",
            "<\uff5cfim\u2581begin\uff5c>",
            "<PRE>",
            "<|code_prefix|>",
        ),
    ),
    "suffix": (
        ("fim_suf", "suffix"),
        (
            "<|fim_suffix|>",
            "<fim-suffix>",
            "<fim_suffix>",
            "<\uff5cfim\u2581hole\uff5c>",
            "<SUF>",
            "<|code_suffix|>",
        ),
    ),
    "middle": (
        ("fim_mid", "middle"),
        (
            "<|fim_middle|>",
            "<fim-middle>",
            "<fim_middle>",
            "<\uff5cfim\u2581end\uff5c>",
            "<MID>",
            "<|code_middle|>",
        ),
    ),
    "repository": (("fim_rep",), ("<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<reponame>")),
    "file": (("fim_sep",), ("<|file_sep|>",)),
}
_PEERS_BATCH = 2048  # llama-server's default, by which it sizes the prefix and the suffix


class _Extra(Fields):
    text: Text
    filename: Text = "tmp"


class Infill(Fields):
    input_prefix: Text
    input_suffix: Text
    input_extra: Annotated[list[_Extra], Field(fail_fast=True)] = Field(default_factory=list)
    prompt: Text = ""  # follows the prefix

    def tokens(self, service: Service, reply_tokens: int) -> list[int]:
        model, marks = service.model, {role: _mark(service.model, role) for role in _MARKS}
        if missing := [role for role in ("prefix", "suffix", "middle") if not marks[role]]:
            raise UnsupportedError(
                f"this model cannot infill: it has no token for the {missing[0]}"
            )
        batch, tokenizer = model.settings.batch, model.tokenizer
        batch = min(_PEERS_BATCH if batch == EngineSettings.batch else batch, model.context - 4)

        typed = _ending(tokenizer, self.prompt, model.context)
        prefix = marks["prefix"] + _ending(tokenizer, self.input_prefix, 3 * (batch // 4)) + typed
        count = max(batch // 4 - 2 - len(typed), 0)
        beginning = self.input_suffix[: count * tokenizer.longest_token]
        suffix = marks["suffix"] + tokenizer.encode(beginning, parse_control=False)[:count]
        core = suffix + prefix if service.serving.spm_infill else prefix + suffix

        room, extra = model.context - batch - 4 - 2 * reply_tokens, list[int]()
        for piece in reversed(self._surroundings(marks["repository"], marks["file"])):
            if len(extra) < room:
                extra[:0] = _ending(tokenizer, piece, room) if isinstance(piece, str) else [piece]
        return _last(extra, room) + tokenizer.with_bos(core) + marks["middle"]

    def _surroundings(self, repository: list[int], file: list[int]) -> list[int | str]:
        pieces: list[int | str] = [*repository, "myproject\n"] if repository else []
        for chunk in self.input_extra:
            pieces += [*file, f"{chunk.filename}\n"] if file else ["\n\n--- snippet ---\n\n"]
            pieces.append(chunk.text)
        return [*pieces, *file, "filename\n"] if file else pieces


def _ending(tokenizer: Tokenizer, text: str, count: int) -> list[int]:
    """A text's last tokens, without tokenizing all of it."""
    enough = text[max(len(text) - count * tokenizer.longest_token, 0) :]
    return _last(tokenizer.encode(enough, parse_control=False), count)


def _last(tokens: list[int], count: int) -> list[int]:
    return tokens[-count:] if count > 0 else []


def _mark(model: Model, role: str) -> list[int]:
    keys, spellings = _MARKS[role]
    named = (model.file.get(f"tokenizer.ggml.{key}_token_id", int, -1) for key in keys)
    spelled = (tokens[0] for text in spellings if len(tokens := model.tokenizer.encode(text)) == 1)
    return [token for token in (*named, *spelled) if 0 <= token < len(model.tokenizer)][:1]
