"""English as it is said, for a model that knows only small letters and a few stops."""

import re
import unicodedata
from collections.abc import Callable

_ONES = (
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"),
    *("eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen"),
    *("eighteen", "nineteen"),
)
_TENS = "twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"
_SCALES = {10**12: "trillion", 10**9: "billion", 10**6: "million", 1000: "thousand", 100: "hundred"}
_LONGEST_NUMBER = 15  # digits; more are read one by one
_ORDINALS = {"one": "first", "two": "second", "three": "third", "five": "fifth"}
_ORDINALS |= {"eight": "eighth", "nine": "ninth", "twelve": "twelfth"}
_MONEY = {"$": ("dollar", "cent"), "\xa3": ("pound", "pence"), "\u20ac": ("euro", "cent")}
_TITLES = {"Mr": "mister", "Mrs": "misess", "Ms": "miss", "Dr": "doctor", "Prof": "professor"}
_TITLES |= {"St": "saint", "Mt": "mount", "Jr": "junior", "Capt": "captain", "Gen": "general"}
_TITLES |= {"vs": "versus", "e.g": "for example", "i.e": "that is"}
_SIGNS = {"&": "and", "%": "percent", "@": "at", "+": "plus", "=": "equals", "/": "slash"}
_SIGNS |= {"<": "less than", ">": "greater than", "~": "about", "\xb0": "degrees", "\xd7": "times"}
_PLAIN = str.maketrans({"\u2018": "'", "\u2019": "'", "\u2013": "-", "\u2014": ", ", "\xdf": "ss"})


def _cardinal(number: int) -> str:
    if number < 20:
        return _ONES[number]
    if number < 100:
        return _TENS[number // 10 - 2] + f"-{_ONES[number % 10]}" * bool(number % 10)
    scale = next(scale for scale in _SCALES if scale <= number)
    many, rest = divmod(number, scale)
    tail = f"{',' * (rest >= 100)} {_cardinal(rest)}" if rest else ""
    return f"{_cardinal(many)} {_SCALES[scale]}{tail}"


def _digits(digits: str) -> str:
    return " ".join(_ONES[int(digit)] for digit in digits)


def _amount(digits: str) -> str:
    is_a_code = len(digits) > _LONGEST_NUMBER or digits.startswith("0")
    return _digits(digits) if is_a_code else _cardinal(int(digits))


def _in_pairs(first: int, second: int, even: str) -> str:
    """As times and years are said."""
    rest = f"{'oh ' * (second < 10)}{_cardinal(second)}" if second else even
    return f"{_cardinal(first)} {rest}"


def _number(digits: str) -> str:
    is_a_year = re.fullmatch(r"(1[1-9]|20(?!0))\d\d", digits)
    return _in_pairs(*divmod(int(digits), 100), "hundred") if is_a_year else _amount(digits)


def _ordinal(digits: str) -> str:
    def ending(word: re.Match[str]) -> str:
        return _ORDINALS.get(word[0]) or re.sub("y$", "ie", word[0]) + "th"

    return re.sub(r"\w+$", ending, _amount(digits))


def _money(match: re.Match[str]) -> str:
    sign, whole, fraction, scale = match.groups("")
    unit, small = _MONEY[sign]
    if scale or len(fraction) not in (0, 2):
        return f"{whole}{'.' * bool(fraction)}{fraction}{scale} {unit}s"
    parts = (whole.lstrip("0"), unit), (fraction.lstrip("0"), small)
    said = (f"{_amount(n)} {name}{'s' * (n != '1' and name != 'pence')}" for n, name in parts if n)
    return ", ".join(said) or f"zero {unit}s"


_RULES: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (rf"\b({'|'.join(map(re.escape, _TITLES))})\.", lambda m: _TITLES[m[1]]),
    (r"\betc\b", "et cetera"),
    (r"(?<=\d),(?=\d{3}\b)", ""),
    (r"#(?=\d)", "number "),
    (r"(?<![\w-])(\d+)-(\d+)(?![\w-])", r"\1 to \2"),
    (r"(?<![\w-])-(?=\d)", "minus "),
    (rf"([{''.join(_MONEY)}])(\d+)(?:\.(\d+))?( (?:thousand|[mb]illion|trillion))?", _money),
    (r"\b(\d\d?):([0-5]\d)\b", lambda m: _in_pairs(int(m[1]), int(m[2]), "o'clock")),
    (r"(?<=\d)\.(\d+)", lambda m: f" point {_digits(m[1])} "),
    (r"(?<!\d)(\d+)(?:st|nd|rd|th)\b", lambda m: f" {_ordinal(m[1])}"),
    (r"\b(\d+0)'?s\b", lambda m: re.sub("y$", "ie", _number(m[1])) + "s"),
    (r"\d+", lambda m: f" {_number(m[0])} "),
    (rf"[{re.escape(''.join(_SIGNS))}]", lambda m: f" {_SIGNS[m[0]]} "),
    (r"(?<=[A-Za-z])\.(?=[a-z])", " dot "),
    (r"(?<=[a-z])(?=[A-Z])", " "),
    (r" +-+ +|[;:()\[\]{}]", ", "),
    (r"[^A-Za-z'.,!?-]+", " "),
    (r" ?- ?", "-"),
    (r"[ ,]*([.!?,])[ ,]*(?![.!?])", r"\1 "),
    (r"^[ ,.!?'-]+|[ ,-]+$", ""),
    (r"[a-zA-Z']$", r"\g<0>."),
]


def spelled_out(sentence: str) -> str:
    """It is empty if there is nothing to say."""
    text = unicodedata.normalize("NFKD", sentence.translate(_PLAIN))
    text = "".join(letter for letter in text if not unicodedata.combining(letter))
    for pattern, replacement in _RULES:
        text = re.sub(pattern, replacement, text, flags=re.ASCII)
    return text.lower()
