"""One turn as the client sees it: an item of the conversation, with its text."""

import threading
from collections.abc import Callable

from stretto.api.audio.realtime.events import Events, described
from stretto.api.wire import Json, new_id
from stretto.core.errors import StrettoError
from stretto.hearing.transcript import Delta, Done, Failed, Heard, Segment, Sink, Utterance


class Item:
    def __init__(self, events: Events, begin: Callable[[Sink], Utterance]) -> None:
        self.id, self._events = new_id("item_"), events
        self._previous_id: str | None = None
        self._deltas: list[str] = []
        self._segments: list[str] = []
        self._over = threading.Event()
        self.utterance = begin(self._on_heard)

    def announce(self, previous: "Item | None") -> None:
        self._previous_id = previous.id if previous else None
        place = {"previous_item_id": self._previous_id}
        self._events.send("input_audio_buffer.committed", item_id=self.id, **place)
        kind = "conversation.item.created" if self._events.is_beta else "conversation.item.added"
        self._events.send(kind, item=self._described(None), **place)

    def wait(self) -> None:
        self._over.wait()

    def cancel(self) -> None:
        self._over.set()
        self.utterance.cancel()

    def _on_heard(self, heard: Heard | Failed) -> None:
        if self._over.is_set():
            return
        match heard:
            case Delta(text):
                self._deltas.append(text)
                self._tell("delta", delta=text)
            case Segment():
                self._segments.append(heard.text)
            case Done():
                self._complete(heard)
            case Failed(error):
                self._fail(error)

    def _complete(self, done: Done) -> None:
        transcript = "".join(self._segments or self._deltas).strip()
        usage = {"type": "duration", "seconds": round(done.seconds, 3)}
        languages = [{"code": done.language}] if done.language else []
        self._tell("completed", transcript=transcript, usage=usage, languages=languages)
        if not self._events.is_beta:
            place = {"previous_item_id": self._previous_id}
            self._events.send("conversation.item.done", item=self._described(transcript), **place)
        self._over.set()

    def _fail(self, error: StrettoError) -> None:
        self._tell("failed", error=described(error))
        self._over.set()

    def _tell(self, what: str, **fields: object) -> None:
        kind = f"conversation.item.input_audio_transcription.{what}"
        self._events.send(kind, item_id=self.id, content_index=0, **fields)

    def _described(self, transcript: str | None) -> Json:
        return {
            "id": self.id,
            "object": "realtime.item",
            "type": "message",
            "status": "completed",
            "role": "user",
            "content": [{"type": "input_audio", "transcript": transcript}],
        }
