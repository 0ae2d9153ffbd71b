"""What a transcription is asked, and what it gives: plain data, whichever model hears."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from stretto.core.errors import StrettoError
from stretto.media.audio.spectrogram import Samples


@dataclass(frozen=True)
class Task:
    language: str = ""  # a code such as "en"; by default it is detected
    prompt: str = ""  # text that came before, or spellings
    translates: bool = False  # into English
    temperature: float = 0.0
    tenant: str = ""
    is_timed: bool = False  # if not, a short clip may be one segment


class Delta(NamedTuple):
    """Text that will not change. All deltas, joined, are the transcript."""

    text: str


class Segment(NamedTuple):
    """Follows the deltas of its text."""

    start: float  # seconds
    end: float
    text: str
    tokens: tuple[int, ...] = ()
    seek: int = 0  # the first frame of its window
    temperature: float = 0.0
    avg_logprob: float = 0.0
    compression_ratio: float = 0.0
    no_speech_prob: float = 0.0


def compression_ratio(text: str) -> float:
    """OpenAI's measure of how much a text repeats itself."""
    return len(text.encode()) / len(zlib.compress(text.encode()))


class Done(NamedTuple):
    language: str  # a code; empty if it is not known
    seconds: float
    input_tokens: int
    output_tokens: int


class Failed(NamedTuple):
    error: StrettoError


Heard = Delta | Segment | Done  # the last is always `Done`
# Any thread may call it, so it must neither block nor raise. `Done` or `Failed` comes last.
Sink = Callable[[Heard | Failed], None]


class Utterance(Protocol):
    """One turn of live audio. One thread calls it, but any may cancel it.

    Its segments, joined, are the transcript. They may correct a word of its deltas.
    """

    def hear(self, samples: Samples) -> None:
        """Waits while the model is far behind, unless the turn has failed or been cancelled."""

    def pause(self) -> None:
        """A hint: nobody speaks in what comes next, so the turn may well be complete."""

    def resume(self) -> None:
        """Takes the hint back."""

    def end(self) -> None:
        """The rest of the text follows."""

    def cancel(self) -> None:
        """The sink may be told nothing more."""
