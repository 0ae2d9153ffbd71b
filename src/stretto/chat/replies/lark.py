"""Writing a grammar in llguidance's Lark."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from llguidance import LLMatcher

from stretto.chat.replies.shapes import atoms
from stretto.core.text import well_formed
from stretto.sampling.grammar import MOST_CHARACTERS
from stretto.sampling.schema import JSON_SPACE, with_prepared_schemas
from stretto.weights.tokenizer import any_of

SHORT_SPACE = r"[ ]|\n{1,2}[ \t]{0,16}"  # bounded, or a model at a loss writes it for ever
_NOTATION = {" ": "SPACE?", "«": "(", "»": ")?", "$id": "/[A-Za-z0-9]{1,32}/"}
# Without this, a model that writes `\u00e9` for a letter is steered to a control character.
_ESCAPES = {"x-guidance": {"json_allow_general_unicode_escapes": True}}
_MOST_VERDICTS = 8192
ANYTHING = "/(?s:.*)/"

_verdicts: dict[bytes, bool] = {}  # by digest, since the grammars would take megabytes


def compiles(grammar: str) -> bool:
    """An agent sends the same tools with every turn, so the answers are kept."""
    digest = hashlib.sha256(grammar.encode(errors="surrogatepass")).digest()
    if (verdict := _verdicts.get(digest)) is None:
        if len(_verdicts) >= _MOST_VERDICTS:
            _verdicts.clear()
        verdict = _verdicts[digest] = _compiles(grammar)
    return verdict


def _compiles(grammar: str) -> bool:
    if len(grammar) > MOST_CHARACTERS:
        return False
    try:
        prepared = LLMatcher.grammar_from_lark(with_prepared_schemas(grammar))
    except ValueError:
        return False
    return not LLMatcher.validate_grammar(prepared)


def string(text: str) -> str:
    return json.dumps(well_formed(text), ensure_ascii=False).replace("\x7f", r"\u007f")


def schema_text(schema: Mapping[str, Any]) -> str:
    return well_formed(json.dumps({**_ESCAPES, **schema}, ensure_ascii=False))


def json_rule(schema: Mapping[str, Any]) -> str:
    return f"%json {schema_text(schema)}"


class Lark:
    def __init__(self, control_tokens: Mapping[str, int]) -> None:
        """The control tokens are those that the grammar's fixed texts hold."""
        self._control_tokens = control_tokens
        self._control = any_of(control_tokens)
        self._lines = [f"SPACE: /{SHORT_SPACE}/", f"GAP: /{JSON_SPACE}/"]
        self._names: dict[tuple[str, str], str] = {}
        self._terminals: dict[str, str] = {}
        self._count = 0

    def text(self, start: str) -> str:
        return "\n".join([f"start: {start}", *self._lines, ""])

    def new_name(self) -> str:
        self._count += 1
        return f"r{self._count}"

    def define(self, name: str, body: str) -> None:
        self._lines.append(f"{name}: {body}")

    def rule(self, body: str, options: str = "") -> str:
        if (body, options) not in self._names:
            name = self._names[body, options] = self.new_name()
            self.define(name + options, body)
        return self._names[body, options]

    def terminal(self, body: str) -> str:
        if body not in self._terminals:
            name = self._terminals[body] = self.new_name().upper()
            self.define(name, body)
        return self._terminals[body]

    def has_control(self, fixed: str) -> bool:
        return bool(self._control.search(fixed))

    def any_control(self, fixed: str) -> str:
        """Any one of the control tokens in the text; nothing if it has none."""
        tokens = sorted({self._control_tokens[text] for text in self._control.findall(fixed)})
        return f"<[{','.join(map(str, tokens))}]>" if tokens else ""

    def literal(self, fixed: str, before: str = "") -> str:
        """`before` is only text, whatever it holds."""
        pieces = self._control.split(fixed)
        pieces[0] = before + pieces[0]
        return " ".join(
            f"<[{self._control_tokens[piece]}]>" if index % 2 else string(piece)
            for index, piece in enumerate(pieces)
            if piece
        )

    def shape(self, shape: str, **slots: str) -> str:
        """The slots are given as Lark."""
        special = _NOTATION | {f"${name}": value for name, value in slots.items()}
        return " ".join(special.get(atom) or self.literal(atom) for atom in atoms(shape))

    def until(self, ending: str, body: str = ANYTHING) -> str:
        """Text that matches the terminal `body`, and then its ending."""
        text, *_ = pieces = self._control.split(ending, maxsplit=1)
        lexeme = f"({body}) {string(text)}" if text else body
        if len(pieces) == 1:
            return self.rule(lexeme, "[lazy]")
        return f"{self.terminal(lexeme)} {self.literal(ending[len(text) :])}"
