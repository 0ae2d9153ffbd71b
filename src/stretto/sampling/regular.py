"""A caller's Lark grammar as one regex, which can then stand inside a string of any format.

In JSON a string's text is escaped, and llguidance escapes a pattern to match, but not a grammar.
"""

import json
import re

_LONGEST = 100_000
_DEFINITION = re.compile(r"[?!]*(?P<name>[\w-]+)(?:\.-?\d+)?\s*:(?P<body>.*)", re.DOTALL)
_IMPORT = re.compile(r"%import\s+common\s*(?:\.(\w+)(?:\s*->\s*(\w+))?|\(([\w\s,]*)\))\s*")
_STRING, _REGEX = r'"(?:[^"\\\n]|\\.)*+"', r"/(?:[^/\\\n]|\\.)++/"
_COMMENT = re.compile(rf"({_STRING}|{_REGEX})|(?://|#).*")
_ATOM = re.compile(
    rf"\s*(?:(?P<low>{_STRING})\s*\.\.\s*(?P<high>{_STRING})|(?P<string>{_STRING})(?P<case>i\b)?"
    rf"|(?P<regex>{_REGEX})(?P<flags>[imsux]*)|(?P<alias>->\s*\w+)"
    r"|(?P<count>~\s*\d+(?:\s*\.\.\s*\d+)?|\{\d*,?\d*\})|(?P<name>\w+(?:-\w+)*)|(?P<sign>\S))"
)
_SIGNS = {"(": "(?:", "[": "(?:", "]": ")?", **{sign: sign for sign in ")|?*+"}}
_EXPONENT = "[eE][+-]?[0-9]+"
_DECIMAL = r"(?:[0-9]+\.[0-9]*|\.[0-9]+)"
_FLOAT = f"(?:[0-9]+{_EXPONENT}|{_DECIMAL}(?:{_EXPONENT})?)"
_NUMBERS = {"INT": "[0-9]+", "FLOAT": _FLOAT, "NUMBER": f"(?:{_FLOAT}|[0-9]+)"}
_COMMON = {
    **_NUMBERS,
    **{f"SIGNED_{name}": f"[+-]?{number}" for name, number in _NUMBERS.items()},
    "DECIMAL": _DECIMAL,
    "DIGIT": "[0-9]",
    "HEXDIGIT": "[0-9a-fA-F]",
    "LCASE_LETTER": "[a-z]",
    "UCASE_LETTER": "[A-Z]",
    "LETTER": "[a-zA-Z]",
    "WORD": "[a-zA-Z]+",
    "CNAME": "[_a-zA-Z][_a-zA-Z0-9]*",
    "ESCAPED_STRING": r'"(?:[^"\\\n]|\\.)*"',
    "WS_INLINE": r"[ \t]+",
    "WS": r"[ \t\f\r\n]+",
    "CR": r"\r",
    "LF": r"\n",
    "NEWLINE": r"(?:\r?\n)+",
}


def lark_to_regex(grammar: str) -> str:
    """Raises ValueError if it is recursive, too large, or has llguidance's own extensions."""
    try:
        return _Expansion(grammar).whole()
    except (KeyError, RecursionError) as error:
        raise ValueError(f"it cannot be expanded: {error!r}") from None


class _Expansion:
    def __init__(self, grammar: str) -> None:
        if len(grammar) > _LONGEST:
            raise ValueError("it is too large")
        self._bodies: dict[str, str] = {}
        self._regexes: dict[str, str | None] = {}  # None while it is being expanded
        self._ignored, ignored = "", []
        lines = (line.strip() for line in _COMMENT.sub(r"\1", grammar).split("\n"))
        for line in "\n".join(filter(None, lines)).replace("\n|", " |").split("\n"):
            if found := _DEFINITION.fullmatch(line):
                self._bodies[found["name"]] = found["body"]
            elif found := _IMPORT.fullmatch(line):
                for name in re.findall(r"\w+", found[1] or found[3]):
                    self._regexes[found[2] or name] = _COMMON[name]
            elif line.startswith("%ignore"):
                ignored.append(line.removeprefix("%ignore"))
            else:
                raise ValueError(f"{line[:40]!r} is not a rule")
        if ignored:
            self._ignored = f"(?:{self._expanded('|'.join(ignored), '')})*"

    def whole(self) -> str:
        return self._named("start") + self._ignored

    def _named(self, name: str) -> str:
        if name not in self._regexes:
            self._regexes[name] = None
            gap = "" if name.isupper() else self._ignored
            self._regexes[name] = self._expanded(self._bodies[name], gap)
        if (regex := self._regexes[name]) is None:
            raise ValueError(f"{name} is recursive")
        return regex

    def _expanded(self, body: str, gap: str) -> str:
        """The `gap` may come before each terminal."""
        regex = ""
        for atom in _ATOM.finditer(body.strip()):
            if atom["sign"]:
                regex += _SIGNS[atom["sign"]]
            elif count := atom["count"]:
                bounds = "".join(count.strip("~{}").replace("..", ",").split())
                regex += f"{{{'0' * bounds.startswith(',')}{bounds}}}"
            elif name := atom["name"]:
                regex += f"(?:{gap if name.isupper() else ''}{self._named(name)})"
            elif not atom["alias"]:
                regex += f"(?:{gap}{_terminal(atom)})"
            if len(regex) > _LONGEST:
                raise ValueError("it is too large")
        return f"(?:{regex})"


def _terminal(atom: re.Match[str]) -> str:
    if atom["regex"]:
        return f"(?{atom['flags']}:{atom['regex'][1:-1]})"
    if atom["low"]:
        return f"[{_literal(atom['low'])}-{_literal(atom['high'])}]"
    return f"(?{atom['case'] or ''}:{_literal(atom['string'])})"


def _literal(quoted: str) -> str:
    text = json.loads(quoted, strict=False)
    return "".join(each if each.isalnum() else f"\\x{{{ord(each):x}}}" for each in text)
