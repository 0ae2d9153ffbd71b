"""llama.cpp's n-gram cache file.

It has no header, only records of 32-bit integers: an n-gram, how many tokens have followed it, and
each of those with its count.
"""

from pathlib import Path

import numpy as np

from stretto.core.errors import StrettoError
from stretto.core.replacing import replacing
from stretto.draft.ngrams.counts import ABSENT, WIDTH, Counts

_HEAD = WIDTH + 1


class NgramFileError(StrettoError):
    pass


def read_counts(path: Path, vocabulary: int) -> Counts:
    try:
        if path.exists() and not path.is_file():
            raise ValueError("it is not a file")
        return _parsed(path.read_bytes(), vocabulary)
    except (OSError, ValueError) as error:
        problem = error.strerror if isinstance(error, OSError) else error
        raise NgramFileError(f"cannot use the n-gram file {path}: {problem}") from None


def write_counts(path: Path, counts: Counts) -> None:
    is_first = counts.begins_gram()
    firsts, rows = np.flatnonzero(is_first), len(is_first)
    pairs = 2 * np.arange(rows) + _HEAD * np.cumsum(is_first)
    numbers = np.empty(2 * rows + _HEAD * len(firsts), "<i4")
    numbers[pairs], numbers[pairs + 1] = counts.tokens, counts.counts
    numbers[pairs[firsts] - 1] = np.diff(firsts, append=rows)
    numbers[pairs[firsts, None] - _HEAD + np.arange(WIDTH)] = counts.grams[firsts]
    try:
        with replacing(path.resolve()) as file:
            file.write(numbers.data)
    except OSError as error:
        raise NgramFileError(f"cannot write the n-gram file {path}: {error.strerror}") from None


def _parsed(data: bytes, vocabulary: int) -> Counts:
    if len(data) % 4:
        raise ValueError("it is cut short, or of another kind")
    numbers = np.frombuffer(data, np.int32)
    starts = np.array(_record_starts(numbers.data), np.intp)
    sizes = numbers[starts + WIDTH]
    records = np.repeat(np.arange(len(starts)), sizes)
    pairs = 2 * np.arange(len(records)) + _HEAD * (records + 1)
    grams = numbers[starts[:, None] + np.arange(WIDTH)]
    counts = Counts(grams[records], numbers[pairs], numbers[pairs + 1])
    is_absent = grams == ABSENT
    has_hole = is_absent[:, 0].any() or (is_absent[:, :-1] > is_absent[:, 1:]).any()
    if has_hole or (grams < ABSENT).any() or (counts.tokens < 0).any() or (counts.counts < 1).any():
        raise ValueError("it is damaged: a token or a count is out of range")
    if (largest := max(grams.max(initial=0), counts.tokens.max(initial=0))) >= vocabulary:
        raise ValueError(f"it is for another model: it has token {largest}, of only {vocabulary}")
    return counts


def _record_starts(numbers: memoryview) -> list[int]:
    starts, at, end = [], 0, len(numbers)
    while at + _HEAD < end and (size := numbers[at + WIDTH]) > 0:
        starts.append(at)
        at += _HEAD + 2 * size
    if at != end:
        broken = at if at < end else starts[-1]
        raise ValueError(f"it is damaged or cut short at byte {4 * broken}, or of another kind")
    return starts
