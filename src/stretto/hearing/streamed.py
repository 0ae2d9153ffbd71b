"""Transcription by a model that writes one token for each position of sound, as that arrives.

The sound lies between two stretches of silence. A request of the engine may end before it does,
as when the context is full; the next one then begins with the last sound and the tokens for it.
"""

import queue
import threading
from collections.abc import Iterable, Iterator

import numpy as np

from stretto.chat.service import Service
from stretto.core.errors import ModelError, UnsupportedError
from stretto.core.sampling import SamplingSettings
from stretto.core.stop import Stop
from stretto.engine import messages
from stretto.engine.engine import Intake
from stretto.hearing.languages import code_of
from stretto.hearing.phrases import Phrases
from stretto.hearing.transcript import Done, Failed, Heard, Sink, Task
from stretto.media.audio.spectrogram import (
    HOP,
    RATE,
    Analysis,
    Frames,
    Samples,
    Spectrometer,
    scaled,
)

_PAD = "[STREAMING_PAD]"
_LONGEST_WORD = 10  # positions, which the model gets to finish it after the delay
_CARRIED = 256  # positions that the next request hears again
_MOST_WAITING = 64  # positions; whoever has more sound must wait too


class Streamed:
    """An `Utterance`."""

    def __init__(self, service: Service, task: Task, sink: Sink) -> None:
        model, listener = service.model, service.model.wiring.listener
        assert listener
        if task.translates:
            raise UnsupportedError("this model does not translate; serve Whisper for that")
        bos, pad = model.tokenizer.bos, model.tokenizer.control_tokens.get(_PAD)
        if bos is None or pad is None:
            raise ModelError(f"the model lacks the token <s> or {_PAD}; convert it again")
        prompt = [bos, *[pad] * (listener.lead + listener.delay)]
        if model.context < 2 * len(prompt):
            raise UnsupportedError(f"the context is too short; use -c {2 * len(prompt)} or more")
        self._service, self._listener, self._task = service, listener, task
        self._language = code_of(task.language)
        self._sink, self._phrases = sink, Phrases(task.temperature)
        self._carried = min(_CARRIED, (model.context - listener.lead) // 2)
        self._meter, self._span = Spectrometer(Analysis(listener.bands)), listener.frames * HOP
        self._spare = self._meter.feed(np.zeros(listener.lead * self._span, np.float32))

        self._lock = threading.Condition()  # re-entrant, as a closed engine answers at once
        self._intake: Intake | None = None
        # By position, what a next request would begin with: the silence, and then the latest
        self._tokens, self._frames = prompt, list[Frames]()
        self._samples = self._written = self._pieces = 0
        self._last = 0  # how many tokens there will be, once that is known
        self._is_over = False

    def hear(self, samples: Samples) -> None:
        with self._lock:
            self._lock.wait_for(lambda: len(self._frames) < len(self._tokens) + _MOST_WAITING)
        self._samples += len(samples)
        self._add(self._meter.feed(samples))

    def pause(self) -> None:
        """The model hears that for itself."""

    def resume(self) -> None:
        """Likewise."""

    def end(self) -> None:
        if not self._samples:
            self._close(Done(self._language, 0.0, 0, 0))
            return
        self._last = -(-self._samples // self._span) + _LONGEST_WORD
        length = (self._last + self._listener.delay) * self._span + Analysis.window // 2
        self._add(self._meter.feed(np.zeros(length - self._samples, np.float32)))

    def cancel(self) -> None:
        self._close()

    def _add(self, fresh: Frames) -> None:
        listener, frames = self._listener, np.concatenate([self._spare, fresh])
        whole, self._spare = np.split(frames, [len(frames) - len(frames) % listener.frames])
        positions = scaled(whole, listener.loudest).reshape(-1, listener.frames, listener.bands)
        with self._lock:
            if self._is_over or not len(positions):
                return
            self._frames.extend(positions)
            if self._intake:
                self._intake.add(positions)
            else:
                self._begin()

    def _begin(self) -> None:
        request = messages.Request(
            self._tokens.copy(),
            SamplingSettings(self._task.temperature, ignore_eos=True),
            top_logprobs=0,
            tenant=self._task.tenant,
            traits=self._service.adapters.traits([], None),
        )
        frames = np.stack(self._frames)
        self._intake = self._service.engine.listen(request, self._receive)
        self._intake.add(frames)

    def _receive(self, event: messages.Event) -> None:
        with self._lock:
            if self._is_over:
                return
            if isinstance(event, messages.Token):
                self._write(event)
            elif isinstance(event, messages.Failed):
                self._close(Failed(event.error))
            elif isinstance(event, messages.Finished):
                self._intake = None
                if len(self._frames) >= len(self._tokens):  # or else once more sound has come
                    self._begin()

    def _write(self, token: messages.Token) -> None:
        self._tokens.append(token.id)
        self._written += 1
        self._lock.notify()
        if len(self._tokens) > (lead := self._listener.lead) + self._carried:
            del self._tokens[lead], self._frames[lead]
        piece = self._service.model.tokenizer.reply_piece(token.id)
        self._pieces += bool(piece)
        time = min(self._written * self._span, self._samples) / RATE
        for event in self._phrases.add(token.id, piece, token.logprob or 0.0, time):
            self._sink(event)
        if self._written == self._last:
            for event in self._phrases.finish():
                self._sink(event)
            heard = self._written - _LONGEST_WORD
            self._close(Done(self._language, self._samples / RATE, heard, self._pieces))

    def _close(self, ending: Done | Failed | None = None) -> None:
        with self._lock:
            if self._is_over:
                return
            self._is_over, self._frames = True, []
            self._lock.notify()
            if self._intake:
                self._intake.cancel()
            if ending:
                self._sink(ending)


def transcribe(
    service: Service, blocks: Iterable[Samples], task: Task, stop: Stop
) -> Iterator[Heard]:
    events: queue.SimpleQueue[Heard | Failed | None] = queue.SimpleQueue()
    stream = Streamed(service, task, events.put)

    def wake() -> None:
        stream.cancel()
        events.put(None)

    def take() -> Heard:
        if isinstance(event := events.get(), Failed):
            raise event.error
        stop.check()
        assert event
        return event

    def heard() -> Iterator[Heard]:
        try:
            with stop.waking(wake):
                for block in blocks:
                    for first in range(0, len(block), RATE):
                        stream.hear(block[first : first + RATE])
                        while not events.empty():
                            yield take()
                stream.end()
                while not isinstance(event := take(), Done):
                    yield event
                yield event
        finally:
            stream.cancel()

    return heard()
