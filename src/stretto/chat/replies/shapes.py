"""The notation for the fixed parts of a call, from which its regex, grammar and spelling all come.

White space may vary, and `~` is a place where some may be added. `«…»` is optional. `$name`, `$id`,
`$key` and `$is_string` are slots. All else is literal.
"""

import functools
import re

SPACE = r"\s{0,64}"  # bounded, so that deciding whether a call begins takes bounded time
_ATOM = re.compile(r"([\s~]+|[«»]|\$(?:name|id|key|is_string))")
_OPTIONAL = re.compile("«[^»]*»|~")
_SLOT = re.compile(r"\$(name|id|key|is_string)")
_REGEXES = {
    "«": "(?:",
    "»": ")?",
    "$id": r"[\w-]{1,64}",
    "$key": r"(?P<key>[^<>\n]{1,256}?)",
    "$is_string": "(?P<is_string>true|false)",
}


def atoms(shape: str) -> list[str]:
    """Literals, slots and brackets, with one blank for each place of white space."""
    return [atom if atom.strip("~ \n") else " " for atom in _ATOM.split(shape) if atom]


@functools.lru_cache(maxsize=512)
def as_regex(shape: str, names: str = "") -> str:
    """`names` is the regex for the slot of that name."""
    special = _REGEXES | {" ": SPACE, "$name": f"(?P<name>{names})"}
    return "".join(special.get(atom) or re.escape(atom) for atom in atoms(shape))


def spell(shape: str, **slots: str) -> str:
    return _SLOT.sub(lambda found: slots[found[1]], _OPTIONAL.sub("", shape))


@functools.cache
def first_literal(shape: str) -> str:
    return next((atom for atom in atoms(shape) if atom != " "), "")
