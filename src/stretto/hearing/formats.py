"""A finished transcript, in the formats of OpenAI's API."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from stretto.hearing.languages import NAMES
from stretto.hearing.transcript import Delta, Done, Heard, Segment


@dataclass
class Transcript:
    pieces: list[str] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)
    done: Done = field(default_factory=lambda: Done("", 0.0, 0, 0))

    def add(self, event: Heard) -> None:
        if isinstance(event, Delta):
            self.pieces.append(event.text)
        elif isinstance(event, Segment):
            self.segments.append(event)
        else:
            self.done = event

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def plain(self) -> dict[str, Any]:
        read, written = self.done.input_tokens, self.done.output_tokens
        usage = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
        usage_with_type = {"type": "tokens", **usage}
        return {"type": "transcript.text.done", "text": self.text, "usage": usage_with_type}

    def verbose(self, *, translates: bool) -> dict[str, Any]:
        language, seconds = "en" if translates else self.done.language, self.done.seconds
        return {
            "task": "translate" if translates else "transcribe",
            "language": NAMES.get(language, language),
            "duration": round(seconds, 3),
            "text": self.text,
            "segments": [
                {"id": index, **segment._asdict(), **_rounded_times(segment)}
                for index, segment in enumerate(self.segments)
            ],
            "usage": {"type": "duration", "seconds": round(seconds)},
        }


VTT_HEADER = "WEBVTT\n\n"


def subtitles(segments: Iterable[Segment], kind: str) -> str:
    cues = (cue(segment, number, kind) for number, segment in enumerate(segments, 1))
    return VTT_HEADER * (kind == "vtt") + "".join(cues)


def cue(segment: Segment, number: int, kind: str) -> str:
    """Of `srt` or `vtt`. In both, an empty line or an arrow in the text would end it."""
    text, times = (
        " ".join(segment.text.split()),
        f"{_clock(segment.start)} --> {_clock(segment.end)}",
    )
    if kind == "vtt":
        escaped = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        return f"{times}\n{escaped}\n\n"
    return f"{number}\n{times.replace('.', ',')}\n{text.replace('-->', '-- >')}\n\n"


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def _rounded_times(segment: Segment) -> dict[str, float]:
    return {"start": round(segment.start, 3), "end": round(segment.end, 3)}
