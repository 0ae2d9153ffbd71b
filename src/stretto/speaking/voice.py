"""What every kind of voice does, and the voices of one server."""

from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from stretto.core.errors import ModelError, RequestError, UnavailableError
from stretto.core.serving import ServingSettings
from stretto.core.stop import Stop
from stretto.media.audio.spectrogram import Samples

_PAUSE_SECONDS = 0.2
# Clients that know no others send one of these.
_OPENAI_VOICES = {
    *("alloy", "ash", "ballad", "cedar", "coral", "echo", "fable"),
    *("marin", "nova", "onyx", "sage", "shimmer", "verse"),
}
_MOST_LISTED = 20


class Script(NamedTuple):
    text: str
    speaker: int | None = None  # by default the voice's own choice
    tenant: str = ""


class Spoken(NamedTuple):
    samples: Samples
    input_tokens: int = 0
    output_tokens: int = 0


class Voice(Protocol):
    name: str
    path: Path
    rate: int
    speakers: Mapping[str, int]

    def speak(self, script: Script, stop: Stop) -> Generator[Spoken, None, None]:
        """Blocks for each piece, and works at most one sentence ahead of the caller."""


def pause(rate: int) -> Spoken:
    """Between sentences."""
    return Spoken(np.zeros(round(_PAUSE_SECONDS * rate), np.float32))


class Voices:
    """The first is the default."""

    def __init__(self, voices: Sequence[Voice], serving: ServingSettings, parallel: int) -> None:
        self.default, self.serving, self.parallel = voices[0], serving, parallel
        self._by_name: dict[str, Voice] = {}
        for voice in voices:
            if self._by_name.setdefault(voice.name, voice).path != voice.path:
                raise ModelError(f"two voices are named {voice.name}; rename {voice.path}")
        self.names, self._closed = [*self._by_name], Stop()

    def speak(self, voice: Voice, script: Script, stop: Stop) -> Generator[Spoken, None, None]:
        try:
            with self._closed.waking(stop.set):
                yield from voice.speak(script, stop)
        except Exception:
            if self._closed.is_set:
                raise UnavailableError("the server is stopping") from None
            raise

    def close(self) -> None:
        """Ends all speech that is under way, with an error for its caller."""
        self._closed.set()

    def choose(self, wanted: str) -> tuple[Voice, int | None]:
        """`VOICE`, `VOICE:SPEAKER`, or a speaker of the default voice."""
        name, _, speaker = wanted.partition(":")
        if (voice := self._by_name.get(name)) and not speaker:
            return voice, None
        if voice:
            if speaker in voice.speakers:
                return voice, voice.speakers[speaker]
            known = f"use one of: {_listed([*voice.speakers])}" if voice.speakers else "omit it"
            raise RequestError("voice", f"{name} has no speaker {speaker[:80]!r}; {known}")
        if not wanted or wanted in self.default.speakers or wanted.lower() in _OPENAI_VOICES:
            return self.default, self.default.speakers.get(wanted)
        known = _listed(self.names)
        raise RequestError("voice", f"there is no voice {wanted[:80]!r}; use one of: {known}")


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_LISTED]) + ", ..." * (len(names) > _MOST_LISTED)
