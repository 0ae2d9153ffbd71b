"""/v1/audio/speech. A piece is made only once the one before has been sent."""

import asyncio
import base64
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from stretto.api.audio.streaming import frame, write
from stretto.api.errors import openai_error
from stretto.api.exchange import off_loop, unless_disconnected
from stretto.api.wire import HttpError, decode_json, read_body
from stretto.core.errors import UnavailableError, UnsupportedError, as_failure
from stretto.core.fields import Fields, Text
from stretto.core.stop import Stop
from stretto.speaking.voice import Script, Spoken, Voices, pause

LONGEST_INPUT = 4096  # characters, as at OpenAI
_LARGEST_BODY = 2**20
_MEDIA_TYPES = {"mp3": "audio/mpeg", "opus": "audio/ogg"}  # the others go by their names

Chunks = Generator[bytes, None, None]


def _voice_name(given: Any) -> Any:
    return given.get("id") if isinstance(given, dict) else given


class _Body(Fields):
    input: Text
    voice: Annotated[Text, BeforeValidator(_voice_name)] = ""
    response_format: Literal["mp3", "opus", "aac", "flac", "wav", "pcm"] = "mp3"
    stream_format: Literal["audio", "sse"] = "audio"
    speed: float = Field(1.0, ge=0.25, le=4.0)

    @field_validator("input")
    @classmethod
    def _within_limits(cls, text: str) -> str:
        if len(text) > LONGEST_INPUT:
            raise ValueError(f"it has {len(text)} characters, and the limit is {LONGEST_INPUT}")
        if not text.strip():
            raise ValueError("it is empty")
        return text

    @property
    def media_type(self) -> str:
        if self.stream_format == "sse":
            return "text/event-stream; charset=utf-8"
        return _MEDIA_TYPES.get(self.response_format, f"audio/{self.response_format}")


class SpeechEndpoint:
    """Callers take turns piece by piece, and one that does not read holds no thread."""

    def __init__(self) -> None:
        self._calls = 0
        self._pool: ThreadPoolExecutor | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        voices = _voices_of(request.app.state)
        data = await read_body(request, _LARGEST_BODY)
        encoding = request.headers.get("content-encoding", "")
        body = await off_loop(lambda: _Body.parse(decode_json(data, encoding, _LARGEST_BODY)))
        (voice, speaker), stop = voices.choose(body.voice), Stop()
        if self._calls >= voices.parallel + (limit := voices.serving.max_queue):
            raise HttpError(429, f"{limit} calls are waiting, which is the limit of --max-queue")
        self._pool = self._pool or ThreadPoolExecutor(voices.parallel, "stretto-speech")
        pieces = voices.speak(voice, Script(body.input, speaker, scope["tenant"]), stop)
        chunks = _chunks(body, pieces, voice.rate)
        self._calls += 1
        try:
            await unless_disconnected(_stream(body, chunks, self._pool, send), receive)
        finally:
            self._calls -= 1
            stop.set()


def _voices_of(state: Any) -> Voices:
    if isinstance(state.voices, Voices):
        return state.voices
    if state.service is None:
        raise UnavailableError("Loading model")
    raise UnsupportedError(
        "no voice is loaded; start the server with one, such as "
        "--voice rhasspy/piper-voices:en_US-ljspeech-medium"
    )


def _chunks(body: _Body, pieces: Generator[Spoken, None, None], rate: int) -> Chunks:
    from stretto.media.audio.encoding import Encoder  # PyAV loads slowly

    def packed(audio: bytes) -> bytes:
        if body.stream_format == "audio" or not audio:
            return audio
        return frame({"type": "speech.audio.delta", "audio": base64.b64encode(audio).decode()})

    read = written = 0
    encoder = Encoder(body.response_format, rate, body.speed)
    with encoder, closing(pieces):
        for piece in pieces:
            read, written = read + piece.input_tokens, written + piece.output_tokens
            yield packed(encoder.feed(piece.samples))
        # With it, replies can be played back to back, and one to "..." is a sound file too.
        yield packed(encoder.feed(pause(rate).samples) + encoder.finish())
    if body.stream_format == "sse":
        usage = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
        yield frame({"type": "speech.audio.done", "usage": usage})


async def _stream(body: _Body, chunks: Chunks, pool: ThreadPoolExecutor, send: Send) -> None:
    def following() -> Future[bytes | None]:
        return pool.submit(lambda: next(chunks, None))

    making = following()
    try:
        chunk = await asyncio.wrap_future(making)  # until here, a failure can have a status
        headers = [(b"content-type", body.media_type.encode()), (b"x-accel-buffering", b"no")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        while chunk is not None:
            await write(send, chunk)
            try:
                chunk = await asyncio.wrap_future(making := following())
            except Exception as error:
                failure = {"type": "error"} | openai_error(as_failure(error))
                if body.stream_format == "sse":
                    await write(send, frame(failure), more=False)
                return  # a sound file can tell only by being cut off
        await write(send, b"", more=False)
    finally:
        making.add_done_callback(lambda _: chunks.close())
