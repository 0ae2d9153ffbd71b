"""Live text from a model that only takes whole clips: it hears the turn so far again and again.

A long turn is cut into pieces at quiet moments. Only the open piece is kept, and is heard again.
"""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from stretto.core.errors import as_failure
from stretto.core.stop import Stop, StoppedError
from stretto.hearing.agreement import Agreement, continuing
from stretto.hearing.transcript import Delta, Done, Failed, Heard, Segment, Sink
from stretto.media.audio.spectrogram import HOP, RATE, Samples

Transcribe = Callable[[Iterable[Samples], Stop], Iterator[Heard]]

LONGEST_PIECE = 28 * RATE  # within one of Whisper's windows
_SHORTEST_CUT = 18 * RATE
_MOST_KEPT = LONGEST_PIECE + 10 * RATE  # beyond this, the sender waits
_GAP_HOPS = 25  # the length of the quiet in which to cut; longer than that within a word
_LEAST_STRIDE = RATE  # of new sound, from one partial pass to the next


class _Draft(NamedTuple):
    length: int = 0  # of the sound that it has heard
    text: str = ""
    done: Done = Done("", 0, 0, 0)


class Repeated:
    """An `Utterance`. Its thread runs the passes. Lengths count from the open piece's start."""

    def __init__(self, transcribe: Transcribe, sink: Sink) -> None:
        self._transcribe, self._sink = transcribe, sink
        self._changed = threading.Condition()  # guards the fields down to the blank line
        self._blocks: list[Samples] = []
        self._length = 0
        self._cut: int | None = None
        self._paused_at: int | None = None
        self._next_partial = _LEAST_STRIDE
        self._running, self._stop = 0, Stop()  # the length of the latest pass, and its end
        self._has_ended = self._is_over = False

        self._draft, self._agreement = _Draft(), Agreement()
        self._total, self._has_text = _Draft().done, False
        threading.Thread(target=self._run, name="stretto-passes", daemon=True).start()

    def hear(self, samples: Samples) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._length < _MOST_KEPT or self._is_over)
            if not self._is_over:
                self._blocks.append(samples)
                self._length += len(samples)
                self._review()

    def pause(self) -> None:
        with self._changed:
            self._paused_at = self._length
            self._review()

    def resume(self) -> None:
        """The pass that the pause began goes on, as a partial one."""
        with self._changed:
            self._paused_at = None
            self._review()

    def end(self) -> None:
        with self._changed:
            self._has_ended = True
            self._review()

    def cancel(self) -> None:
        with self._changed:
            self._is_over, self._blocks, self._length = True, [], 0
            self._stop.set()
            self._changed.notify_all()

    def _review(self) -> None:
        if self._cut is None and self._length > LONGEST_PIECE:
            self._cut = _quietest(np.concatenate(self._blocks))
        if self._final_length() not in (None, self._running):
            self._stop.set()  # that pass is in the way
        if self._has_work():
            self._changed.notify_all()

    def _final_length(self) -> int | None:
        """Of the open piece, if that is known or likely."""
        ends = self._cut, self._paused_at, self._length if self._has_ended else None
        return min((end for end in ends if end is not None), default=None)

    def _has_work(self) -> bool:
        if self._is_over or self._has_ended or self._cut is not None:
            return True
        if self._paused_at is not None:
            return self._paused_at != self._draft.length
        return self._length >= self._next_partial

    def _run(self) -> None:
        try:
            while self._advance():
                pass
        except Exception as error:
            self.cancel()
            self._sink(Failed(as_failure(error)))

    def _advance(self) -> bool:
        with self._changed:
            self._changed.wait_for(self._has_work)
            if self._is_over:
                return False
            if (length := self._final_length()) == self._draft.length:
                return self._close_piece()
            self._running, self._stop = self._length if length is None else length, Stop()
            self._blocks = [np.concatenate(self._blocks)]
            sound = self._blocks[0][: self._running]
        started = time.monotonic()
        try:
            heard = list(self._transcribe([sound], self._stop))
        except StoppedError:
            return True
        with self._changed:
            # Partial passes take half of the time at most, so they thin out on a busy server.
            stride = max(_LEAST_STRIDE, int(2 * (time.monotonic() - started) * RATE))
            self._next_partial = len(sound) + stride
            self._revise(len(sound), heard)
        return True

    def _revise(self, length: int, heard: list[Heard]) -> None:
        *parts, done = heard
        assert isinstance(done, Done)
        text = "".join(part.text for part in parts if isinstance(part, Delta)).strip()
        self._draft = _Draft(length, continuing(text) if self._has_text else text, done)
        if agreed := self._agreement.agreed(self._draft.text):
            self._sink(Delta(agreed))

    def _close_piece(self) -> bool:
        """Returns whether another follows."""
        (_, text, done), total = self._draft, self._total
        length = self._length if self._cut is None else self._cut
        self._total = Done(
            done.language if text else total.language,
            total.seconds + length / RATE,
            total.input_tokens + done.input_tokens,
            total.output_tokens + done.output_tokens,
        )
        if rest := self._agreement.rest(text):
            self._sink(Delta(rest))
        if text:
            self._has_text = True
            self._sink(Segment(total.seconds, self._total.seconds, text))
        if self._cut is None:
            self._sink(self._total)
            return False
        self._blocks = [np.concatenate(self._blocks)[length:].copy()]
        self._length -= length
        if self._paused_at is not None:
            self._paused_at = max(self._paused_at - length, 0)
        self._cut, self._next_partial, self._draft = None, _LEAST_STRIDE, _Draft()
        self._review()
        self._changed.notify_all()
        return True


def _quietest(sound: Samples) -> int:
    powers = np.square(sound[_SHORTEST_CUT:LONGEST_PIECE]).reshape(-1, HOP).sum(axis=1)
    gaps = np.convolve(powers, np.hanning(_GAP_HOPS), "valid")
    return _SHORTEST_CUT + (int(gaps.argmin()) + _GAP_HOPS // 2) * HOP
