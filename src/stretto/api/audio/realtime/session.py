"""What a client's events do. A session has a thread of its own, which may wait for the model."""

import base64
import threading
import time

from stretto import hearing
from stretto.api.audio.realtime.events import Events
from stretto.api.audio.realtime.formats import Decoder
from stretto.api.audio.realtime.item import Item
from stretto.api.audio.realtime.settings import Settings
from stretto.api.audio.realtime.turns import Turns
from stretto.api.wire import Json, decode_json, new_id
from stretto.chat.service import Service
from stretto.core.errors import RequestError, as_failure
from stretto.core.stop import Stop

_SLICE_BYTES = 2**14
_CORE_SHARE = 0.25  # that reading a session's events may take; at real time it needs a hundredth
_SAVED_SECONDS = 1.0  # of that share, for a burst
_EVENT_SECONDS = 0.0003  # what the event loop spends on each


class Session:
    def __init__(self, service: Service, tenant: str, events: Events) -> None:
        self._service, self._tenant, self._events = service, tenant, events
        self._id, self._settings = new_id("sess_"), Settings.initial()
        self._decoder, self._turns = self._new_decoder(), Turns(events, self._new_item)
        self._cancelled = threading.Event()
        self._worked = self._rested_until = 0.0

    def greet(self) -> None:
        self._describe("transcription_session" if self._events.is_beta else "session", "created")

    def handle(self, text: str | None) -> None:
        event: Json = {}
        try:
            event = _parsed(text)
            self._act(event)
        except Exception as error:
            self._events.refuse(as_failure(error), _id_of(event))
        self._rest(_EVENT_SECONDS)

    @property
    def is_in_speech(self) -> bool:
        return self._turns.is_in_speech

    def finish(self) -> None:
        self._turns.finish()

    def cancel(self) -> None:
        """For any thread."""
        self._cancelled.set()
        self._turns.cancel()

    def _act(self, event: Json) -> None:
        match kind := event.get("type"):
            case "input_audio_buffer.append":
                self._append(event.get("audio"))
            case "input_audio_buffer.commit":
                self._commit(event)
            case "input_audio_buffer.clear":
                self._flush()
                self._turns.clear()
                self._events.send("input_audio_buffer.cleared")
            case "session.update" | "transcription_session.update":
                self._update(self._settings.updated(event))
                self._describe(kind.removesuffix(".update"), "updated")
            case _:
                takes = "session.update and input_audio_buffer.append, .commit and .clear"
                problem = f"a transcription session takes {takes}, not {str(kind)[:60]!r}"
                raise RequestError("type", problem)

    def _append(self, audio: object) -> None:
        if not isinstance(audio, str):
            raise RequestError("audio", "expected a string of base64")
        try:
            data = base64.b64decode(audio, validate=True)
        except ValueError as error:
            raise RequestError("audio", f"it is not valid base64 ({error})") from None
        for start in range(0, len(data), _SLICE_BYTES):
            if self._cancelled.is_set():
                return
            self._turns.extend(self._decoder.feed(data[start : start + _SLICE_BYTES]))
            self._turns.advance(self._settings.detection)
            self._rest()

    def _commit(self, event: Json) -> None:
        # What the resampler holds back is not worth a turn of its own.
        if self._turns.is_empty:
            error = RequestError(None, "the buffer is empty; append audio before a commit")
            self._events.refuse(error, _id_of(event), code="input_audio_buffer_commit_empty")
        else:
            self._flush()
            self._turns.commit()

    def _flush(self) -> None:
        self._turns.extend(self._decoder.flush())

    def _update(self, settings: Settings) -> None:
        hearing.transcribe(self._service, [], settings.transcription.task(self._tenant), Stop())
        old, self._settings = self._settings, settings
        if settings.format.model_dump() != old.format.model_dump():
            self._flush()
            self._decoder = self._new_decoder()

    def _describe(self, noun: str, verb: str) -> None:
        is_beta = self._events.is_beta or noun != "session"
        session = {"id": self._id, "object": "realtime.transcription_session"}
        settings = self._settings.described(self._service.name, is_beta)
        self._events.send(f"{noun}.{verb}", session=session | settings)

    def _new_decoder(self) -> Decoder:
        return Decoder(self._settings.format.type, self._settings.format.sample_rate)

    def _new_item(self) -> Item:
        task = self._settings.transcription.task(self._tenant)
        return Item(self._events, lambda sink: hearing.utterance(self._service, task, sink))

    def _rest(self, spent_elsewhere: float = 0.0) -> None:
        """Silence and bad events never reach the model, so nothing else would slow a flood."""
        before, self._worked, now = self._worked, time.thread_time(), time.monotonic()
        earned = (self._worked - before + spent_elsewhere) / _CORE_SHARE
        self._rested_until = max(self._rested_until, now - _SAVED_SECONDS) + earned
        if self._rested_until > now:
            self._cancelled.wait(self._rested_until - now)


def _parsed(text: str | None) -> Json:
    if text is None:
        raise RequestError(None, "an event is a text message of JSON, with any audio in base64")
    try:
        event = decode_json(text.encode())
    except RequestError as error:
        raise RequestError(None, str(error).replace("body: it", "the event")) from None
    if not isinstance(event, dict):
        raise RequestError(None, "an event must be a JSON object")
    return event


def _id_of(event: Json) -> str | None:
    return given[:512] if isinstance(given := event.get("event_id"), str) else None
