"""Whisper on sound of any length. Each window begins where the last whole segment ended."""

from collections.abc import Iterable, Iterator

import numpy as np

from stretto.chat.service import Service
from stretto.core.stop import Stop
from stretto.hearing.transcript import Delta, Done, Heard, Segment, Task
from stretto.hearing.whisper.reader import Reader, Reading
from stretto.hearing.whisper.stretches import Stretch, settle, without_overlap
from stretto.media.audio.silence import MOMENT, quietest, sounding
from stretto.media.audio.spectrogram import HOP, RATE, Samples, padded_spectrogram

_LONG_PAUSE = 2 * RATE  # is skipped at the start of a window, where it would shift all times
_RUN_UP = RATE // 2  # is left of it
_EARLIER, _LATER = RATE * 2 // 5, RATE // 5  # than its time, the pause after a segment may lie


class _Tape:
    """The samples that are still to be transcribed, read as they are needed."""

    def __init__(self, blocks: Iterable[Samples]) -> None:
        self._blocks, self.start = iter(blocks), 0
        self._held: Samples = np.empty(0, np.float32)

    def peek(self, count: int) -> Samples:
        parts, length = [self._held], len(self._held)
        while length < count and (block := next(self._blocks, None)) is not None:
            parts.append(block)
            length += len(block)
        self._held = np.concatenate(parts) if len(parts) > 1 else self._held
        return self._held[:count]

    def skip(self, count: int) -> None:
        self._held, self.start = self._held[count:], self.start + min(count, len(self._held))


def transcribe(
    service: Service, blocks: Iterable[Samples], task: Task, stop: Stop
) -> Iterator[Heard]:
    return _heard(Reader(service, task, stop), _Tape(blocks), task, stop)


def _heard(reader: Reader, tape: _Tape, task: Task, stop: Stop) -> Iterator[Heard]:
    size = reader.frames * HOP
    latest: Stretch | None = None
    while len(samples := tape.peek(size + 1)):
        stop.check()
        is_last, length = len(samples) <= size, min(len(samples), size)
        frames = padded_spectrogram(reader.bands, samples, reader.frames)
        sounds = np.flatnonzero(sounding(frames[: length // HOP])) * MOMENT
        if is_last and not len(sounds):
            tape.skip(length)
            continue
        if (pause := int(sounds[0]) if len(sounds) else length) >= min(_LONG_PAUSE, size):
            tape.skip(max(pause - _RUN_UP, pause // 2))
            continue
        reading = reader.read(frames, length, is_timed=task.is_timed or bool(latest) or not is_last)
        stretches, used = settle(reading.stretches, reading.expects_more, sounds, length, is_last)
        if used < length:
            used = quietest(frames, (used - _EARLIER) // HOP, (used + _LATER) // HOP) * HOP
        if latest and stretches:
            stretches[0] = without_overlap(latest, stretches[0])
        for stretch in stretches:
            yield Delta(stretch.text if latest else stretch.text.lstrip())
            yield _segment(latest := stretch, reading, tape.start, used)
        tape.skip(used)
    yield Done(reader.language, tape.start / RATE, reader.input_tokens, reader.output_tokens)


def _segment(stretch: Stretch, reading: Reading, origin: int, used: int) -> Segment:
    return Segment(
        (origin + min(stretch.start, used)) / RATE,
        (origin + min(stretch.end, used)) / RATE,
        stretch.text,
        stretch.tokens,
        origin // HOP,
        reading.temperature,
        reading.mean_logprob,
        reading.compression,
        reading.no_speech,
    )
