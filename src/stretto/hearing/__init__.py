"""Speech to text, by whichever means the model has."""

from collections.abc import Callable, Iterable, Iterator

from stretto.chat.service import Service
from stretto.core.errors import UnsupportedError
from stretto.core.stop import Stop
from stretto.hearing.transcript import Heard, Sink, Task, Utterance
from stretto.media.audio.spectrogram import Samples

LONGEST_FILE = 24 * 3600  # seconds

Transcriber = Callable[[Service, Iterable[Samples], Task, Stop], Iterator[Heard]]


def transcriber(service: Service) -> Transcriber:
    """Raises UnsupportedError if the model cannot hear."""
    if service.model.wiring.encoder:
        from stretto.hearing import whisper

        return whisper.transcribe
    if service.model.wiring.listener:
        from stretto.hearing import streamed

        return streamed.transcribe
    if service.media and service.media.processors.audio:
        from stretto.hearing import by_chat

        return by_chat.transcribe
    raise UnsupportedError(
        "this model does not hear; serve Whisper, or a chat model with an audio projector"
    )


def transcribe(
    service: Service, blocks: Iterable[Samples], task: Task, stop: Stop
) -> Iterator[Heard]:
    """A task that cannot be done is refused at once. Iterating waits for the engine."""
    return transcriber(service)(service, blocks, task, stop)


def utterance(service: Service, task: Task, sink: Sink) -> Utterance:
    if service.model.wiring.listener:
        from stretto.hearing.streamed import Streamed

        return Streamed(service, task, sink)
    from stretto.hearing.repeated import Repeated

    return Repeated(lambda blocks, stop: transcribe(service, blocks, task, stop), sink)
