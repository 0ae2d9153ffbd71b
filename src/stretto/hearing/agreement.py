"""Which words of a text that keeps being revised are safe to send."""

from itertools import takewhile

import regex

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = regex.compile(rf"\s*(?:[{_UNSPACED}]\p{{M}}*|[^\s{_UNSPACED}]+)")
_BEGINS_UNSPACED = regex.compile(rf"[{_UNSPACED}]")


def continuing(text: str) -> str:
    """With the space that parts it from an earlier text, if its script has spaces."""
    return text if not text or _BEGINS_UNSPACED.match(text) else f" {text}"


class Agreement:
    """A word is sent once two drafts in a row have it, and is never taken back."""

    def __init__(self) -> None:
        self._sent: list[str] = []
        self._proposed: list[str] = []

    def agreed(self, draft: str) -> str:
        """Never its last word, which the end of the sound may have cut."""
        unsent = _remainders(self._sent, _WORD.findall(draft))[1][:-1]
        pairs = zip(unsent, self._proposed, strict=False)
        words = [word for word, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]
        self._sent += words
        self._proposed = unsent[len(words) :]
        return "".join(words)

    def rest(self, final: str) -> str:
        """Later drafts begin where this text ends, which may be before what was sent does."""
        self._sent, unsent = _remainders(self._sent, _WORD.findall(final))
        self._proposed = []
        return "".join(unsent)


def _remainders(sent: list[str], words: list[str]) -> tuple[list[str], list[str]]:
    """What one list has beyond the other's end, when they are aligned with the fewest edits."""
    edits = list(range(len(words) + 1))
    ends = [(edits[-1], len(sent), 0)]  # edits, and how much each has left
    for done, old in enumerate(sent, 1):
        above, edits = edits, [done]
        for at, new in enumerate(words):
            edits.append(min(above[at] + (new != old), above[at + 1] + 1, edits[at] + 1))
        ends.append((edits[-1], len(sent) - done, 0))
    ends += ((count, 0, len(words) - done) for done, count in enumerate(edits))
    _, old_left, new_left = min(ends)
    return sent[len(sent) - old_left :], words[len(words) - new_left :]
