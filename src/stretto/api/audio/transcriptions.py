"""`/v1/audio/transcriptions` and `/v1/audio/translations`"""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Literal

from pydantic import Field
from starlette.datastructures import FormData, UploadFile
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from stretto import hearing
from stretto.api.audio.streaming import frame, write
from stretto.api.call import Call
from stretto.api.errors import error_response, openai_error
from stretto.api.exchange import hand_over, off_loop, unless_disconnected
from stretto.api.generation import STREAM_HEADERS
from stretto.api.wire import json_response
from stretto.core.errors import RequestError, as_failure
from stretto.core.fields import Fields
from stretto.core.stop import Stop
from stretto.hearing.formats import Transcript, subtitles
from stretto.hearing.transcript import Delta, Done, Failed, Heard, Task
from stretto.media.errors import MediaError

_PING_SECONDS = 10


class _Form(Fields):
    language: str = ""
    prompt: str = ""
    response_format: Literal["json", "text", "verbose_json", "srt", "vtt"] = "json"
    temperature: float = Field(0.0, ge=0, le=2)
    stream: bool = False


def transcribe(call: Call) -> ASGIApp:
    return _begin(call, translates=False)


def translate(call: Call) -> ASGIApp:
    return _begin(call, translates=True)


def _begin(call: Call, *, translates: bool) -> ASGIApp:
    form, file = _fields(call.body), call.body.get("file")
    if not isinstance(file, UploadFile):
        raise RequestError("file", "expected a file, as from `curl -F file=@NAME`")
    is_timed = form.response_format not in ("json", "text")
    task = Task(form.language, form.prompt, translates, form.temperature, call.tenant, is_timed)
    from stretto.media.audio.decoding import Sound

    with ExitStack() as opened:
        try:
            sound = opened.enter_context(Sound(file.file, hearing.LONGEST_FILE))
        except MediaError as error:
            raise RequestError("file", str(error)) from None
        events = hearing.transcribe(call.service, sound, task, stop := Stop())
        return _Reply(form, task, events, stop, opened.pop_all())


def _fields(body: FormData) -> _Form:
    if "word" in body.getlist("timestamp_granularities[]"):
        raise RequestError("timestamp_granularities", "words have no times; ask for `segment`")
    form = _Form.parse({name: value for name, value in body.items() if value != ""})
    if form.stream and form.response_format not in ("json", "text"):
        raise RequestError("stream", "it needs the response_format `json` or `text`")
    return form


class _Reply:
    """A thread of its own decodes the file and waits for the engine, for hours if need be."""

    def __init__(
        self, form: _Form, task: Task, events: Iterator[Heard], stop: Stop, opened: ExitStack
    ) -> None:
        self._form, self._task, self._events = form, task, events
        self._stop, self._opened, self._transcript = stop, opened, Transcript()
        self._heard: asyncio.Queue[Heard | Failed] = asyncio.Queue()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        loop, ended = asyncio.get_running_loop(), asyncio.Event()

        def work() -> None:
            try:
                with self._opened:
                    for event in self._events:
                        hand_over(loop, self._heard.put_nowait, event)
            except Exception as error:
                is_of_file = isinstance(error, MediaError)
                failure = RequestError("file", str(error)) if is_of_file else as_failure(error)
                hand_over(loop, self._heard.put_nowait, Failed(failure))
            finally:
                hand_over(loop, ended.set)

        threading.Thread(target=work, name="stretto-hear", daemon=True).start()
        answer = self._stream if self._form.stream else self._collect
        try:
            await unless_disconnected(answer(scope, receive, send), receive)
        finally:
            self._stop.set()
            await ended.wait()  # since the file is closed next

    async def _collect(self, scope: Scope, receive: Receive, send: Send) -> None:
        while not isinstance(event := await self._heard.get(), Failed):
            self._transcript.add(event)
            if isinstance(event, Done):
                return await (await off_loop(self._whole))(scope, receive, send)
        return await error_response(event.error)(scope, receive, send)

    def _whole(self) -> Response:
        transcript = self._transcript
        match kind := self._form.response_format:
            case "json":
                return json_response(transcript.plain())
            case "verbose_json":
                return json_response(transcript.verbose(translates=self._task.translates))
            case "text":
                return Response(f"{transcript.text}\n", media_type="text/plain")
        media_type = "text/vtt" if kind == "vtt" else "text/plain"
        return Response(subtitles(transcript.segments, kind), media_type=media_type)

    async def _stream(self, scope: Scope, receive: Receive, send: Send) -> None:
        # An early failure still gets its own status.
        if isinstance(event := await self._next(), Failed):
            return await error_response(event.error)(scope, receive, send)
        await send({"type": "http.response.start", "status": 200, "headers": STREAM_HEADERS})
        while not isinstance(event, Done | Failed):
            if event is None:
                await write(send, b":\n\n")
            elif isinstance(event, Delta):
                self._transcript.add(event)
                await write(send, frame({"type": "transcript.text.delta", "delta": event.text}))
            event = await self._next()
        if isinstance(event, Failed):
            return await write(send, frame(openai_error(event.error)), more=False)
        self._transcript.add(event)
        ending = frame(self._transcript.plain()) + b"data: [DONE]\n\n"
        return await write(send, ending, more=False)

    async def _next(self) -> Heard | Failed | None:
        try:
            return await asyncio.wait_for(self._heard.get(), _PING_SECONDS)
        except TimeoutError:
            return None
