"""The input buffer: a stream of samples, cut into turns by voice activity or by the client."""

from collections import deque
from collections.abc import Callable

import numpy as np

from stretto.api.audio.realtime.events import Events
from stretto.api.audio.realtime.item import Item
from stretto.api.audio.realtime.settings import Detection
from stretto.media.audio.activity import FRAME, LAG_FRAMES, Detector
from stretto.media.audio.spectrogram import RATE, Samples

LONGEST_TURN = 3600 * RATE  # which bounds its text
_MOST_UNHEARD = 30 * RATE
_FRAME_MS = 1000 * FRAME // RATE
_PAUSE_MS = 160  # longer than the stops within a word


class Turns:
    """It holds two items at most: the open one, and the last, whose text may be under way."""

    def __init__(self, events: Events, new_item: Callable[[], Item]) -> None:
        self._events, self._new_item = events, new_item
        self._detector = Detector()
        self._open: Item | None = None
        self._last: Item | None = None
        self._spare: Samples = np.empty(0, np.float32)  # not yet looked at
        # Frames outside a turn: the next one's prefix, or all that a commit finds.
        self._unheard: deque[Samples] = deque(maxlen=_MOST_UNHEARD // FRAME)
        self._position = self._opened_at = self._quiet_ms = 0
        self.is_in_speech = False

    @property
    def is_empty(self) -> bool:
        return not (self._open or self._unheard or len(self._spare))

    def extend(self, samples: Samples) -> None:
        self._spare = np.concatenate([self._spare, samples])

    def advance(self, detection: Detection | None) -> None:
        whole, self._spare = np.split(self._spare, [len(self._spare) // FRAME * FRAME])
        for frame in whole.reshape(-1, FRAME):
            self._take(frame)
            if detection:
                self._detect(frame, detection)
            else:
                self.is_in_speech = False
                self._note_sound(self._open or self._begin())
            if self._open and self._position - self._opened_at >= LONGEST_TURN:
                self._end(self._open)

    def commit(self) -> None:
        if len(self._spare):
            self._take(self._spare)
            self._spare = self._spare[:0]
        self._detector.interrupt()
        self._end(self._open or self._begin())

    def clear(self) -> None:
        if self._open:
            self._open.cancel()
        self._position += len(self._spare)
        self._open, self._spare, self.is_in_speech = None, self._spare[:0], False
        self._unheard.clear()
        self._detector.interrupt()

    def finish(self) -> None:
        """Ends the open turn, and waits for all text."""
        if self._open:
            self.commit()
        if self._last:
            self._last.wait()

    def cancel(self) -> None:
        for item in self._open, self._last:
            if item:
                item.cancel()

    def _take(self, samples: Samples) -> None:
        self._position += len(samples)
        if self._open:
            self._open.utterance.hear(samples)
        else:
            self._unheard.append(samples)

    def _detect(self, frame: Samples, detection: Detection) -> None:
        if self._detector.is_speech(frame, detection.threshold):
            while len(self._unheard) > detection.prefix_padding_ms // _FRAME_MS + LAG_FRAMES:
                self._unheard.popleft()
            self._note_sound(item := self._open or self._begin())
            if not self.is_in_speech:
                self.is_in_speech = True
                self._tell("started", item, audio_start_ms=1000 * self._opened_at // RATE)
        elif self._open and self.is_in_speech:
            self._quiet_ms += _FRAME_MS
            if self._quiet_ms >= detection.silence_duration_ms:
                self._end(self._open)
            elif self._quiet_ms == _PAUSE_MS:
                self._open.utterance.pause()

    def _note_sound(self, item: Item) -> None:
        if self._quiet_ms >= _PAUSE_MS:
            item.utterance.resume()
        self._quiet_ms = 0

    def _begin(self) -> Item:
        self._open = item = self._new_item()
        self._opened_at, self._quiet_ms = self._position - sum(map(len, self._unheard)), 0
        while self._unheard:
            item.utterance.hear(self._unheard.popleft())
        return item

    def _end(self, item: Item) -> None:
        if self.is_in_speech:
            self._tell("stopped", item, audio_end_ms=1000 * self._position // RATE)
        item.announce(self._last)
        if self._last:
            self._last.wait()  # keeps the texts in order, and a fast sender from running ahead
        self._last, self._open, self.is_in_speech = item, None, False
        item.utterance.end()

    def _tell(self, change: str, item: Item, **time: int) -> None:
        self._events.send(f"input_audio_buffer.speech_{change}", item_id=item.id, **time)
