"""A session's settings, in today's spelling and in that of the API's beta."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field

from stretto.api.wire import Json
from stretto.core.errors import RequestError
from stretto.core.fields import Fields, Text
from stretto.hearing.transcript import Task

_BETA_FORMATS = {"pcm16": "audio/pcm", "g711_ulaw": "audio/pcmu", "g711_alaw": "audio/pcma"}
_Part = TypeVar("_Part", bound=Fields)
_Short = Annotated[Text, Field(max_length=100)]


class Format(Fields):
    type: Literal["audio/pcm", "audio/pcmu", "audio/pcma"] = "audio/pcm"
    rate: Literal[8000, 16000, 24000, 44100, 48000] = 24000

    @property
    def sample_rate(self) -> int:
        return self.rate if self.type == "audio/pcm" else 8000


class Transcription(Fields):
    language: _Short = ""
    languages: list[_Short] = Field(default=[], max_length=100)
    prompt: Annotated[Text, Field(max_length=8192)] = ""
    keywords: list[_Short] = Field(default=[], max_length=100)

    def task(self, tenant: str) -> Task:
        """Among several languages, the model is left to choose."""
        language = self.languages[0] if len(self.languages) == 1 else self.language
        prompt = f"{self.prompt} {', '.join(self.keywords)}".strip()
        return Task(language, prompt, tenant=tenant)


class Detection(Fields):
    type: Literal["server_vad", "semantic_vad"] = "server_vad"
    threshold: Annotated[float, Field(ge=0, le=1)] = 0.5
    prefix_padding_ms: Annotated[int, Field(ge=0, le=10_000)] = 300
    silence_duration_ms: Annotated[int, Field(ge=0, le=10_000)] = 500


class _Input(Fields):
    format: Format | None = None
    transcription: Transcription | None = None
    turn_detection: Detection | None = None


class _Audio(Fields):
    input: _Input = Field(default_factory=_Input)


class _Session(Fields):
    type: str = "transcription"
    audio: _Audio = Field(default_factory=_Audio)
    input_audio_format: Literal["pcm16", "g711_ulaw", "g711_alaw"] | None = None
    input_audio_transcription: Transcription | None = None
    turn_detection: Detection | None = None


class _Update(Fields):
    session: _Session


@dataclass(frozen=True)
class Settings:
    format: Format
    transcription: Transcription
    detection: Detection | None  # None leaves it to the client to commit

    @classmethod
    def initial(cls) -> "Settings":
        return cls(Format(), Transcription(), Detection())

    def updated(self, event: Json) -> "Settings":
        """What the event leaves out stays as it is."""
        session = _Update.parse(event).session
        if session.type != "transcription":
            raise RequestError("session.type", 'this server only transcribes; use "transcription"')
        given, new = session.audio.input, self
        if name := session.input_audio_format:
            new = replace(new, format=Format.parse({"type": _BETA_FORMATS[name]}))
        if given.format:
            new = replace(new, format=given.format)
        if transcription := given.transcription or session.input_audio_transcription:
            new = replace(new, transcription=_over(self.transcription, transcription))
        if detection := given.turn_detection or session.turn_detection:
            new = replace(new, detection=_over(self.detection or Detection(), detection))
        elif _turns_detection_off(event["session"]):
            new = replace(new, detection=None)
        return new

    def described(self, model: str, is_beta: bool) -> Json:
        transcription = {"model": model} | self.transcription.model_dump(exclude_defaults=True)
        detection = self.detection and self.detection.model_dump() | {"type": "server_vad"}
        if is_beta:
            names = {kind: name for name, kind in _BETA_FORMATS.items()}
            return {
                "input_audio_format": names[self.format.type],
                "input_audio_transcription": transcription,
                "turn_detection": detection,
            }
        form = self.format.model_dump(exclude=None if self.format.type == "audio/pcm" else {"rate"})
        given = {"format": form, "transcription": transcription, "turn_detection": detection}
        return {"type": "transcription", "audio": {"input": given | {"noise_reduction": None}}}


def _over(old: _Part, new: _Part) -> _Part:
    return old.model_copy(update=new.model_dump(exclude_unset=True))


def _turns_detection_off(session: Any) -> bool:
    """The one place where null is not the same as leaving a field out."""
    match session:
        case {"turn_detection": None} | {"audio": {"input": {"turn_detection": None}}}:
            return True
    return False
