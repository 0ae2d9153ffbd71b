"""`stretto transcribe`"""

import io
import json
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import BinaryIO

from tqdm import tqdm

from stretto import hearing
from stretto.cli.flags.model import SOURCES
from stretto.cli.flags.parser import Given
from stretto.cli.service import prepare_service
from stretto.core.display import without_controls
from stretto.core.errors import StrettoError
from stretto.core.folders import local_path
from stretto.core.stop import Stop
from stretto.hearing.formats import VTT_HEADER, Transcript, cue
from stretto.hearing.transcript import Heard, Segment, Task
from stretto.media.audio.decoding import Sound
from stretto.media.errors import MediaError

_USUAL_MODEL = "openai/whisper-base"
_BAR = "{desc}: {percentage:3.0f}%|{bar}| {n:.0f}/{total:.0f} s [{elapsed}<{remaining}]"


def run(given: Given) -> None:
    if not given.keys() & set(SOURCES):
        given["hf_repo"] = _USUAL_MODEL
    name, kind = given["audio"], given.get("response_format", "text")
    task = Task(
        given.get("language", ""),
        given.get("transcript_prompt", ""),
        given.get("translates", False),
        is_timed=kind not in ("text", "json"),
    )
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        with ExitStack() as opened:
            sound = opened.enter_context(Sound(_seekable(name, opened), hearing.LONGEST_FILE))
            service = opened.enter_context(closing(prepare_service(given)()))
            _print(hearing.transcribe(service, sound, task, Stop()), kind, task, sound.seconds)
    except MediaError as error:
        raise StrettoError(f"{name}: {error}") from None


def _seekable(name: str, opened: ExitStack) -> BinaryIO:
    try:
        file = opened.enter_context(local_path(name).open("rb"))
    except OSError as error:
        raise MediaError(f"it cannot be read: {error.strerror}") from None
    if file.seekable():
        return file
    copy = opened.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(file, copy)
    return copy


def _print(events: Iterator[Heard], kind: str, task: Task, seconds: float) -> None:
    """Text and subtitles come out as they are heard, so an interruption keeps them."""
    transcript = Transcript()
    shape = _BAR if seconds else "{desc}: {n:.0f} s [{elapsed}]"
    with tqdm(
        desc="transcribing", total=seconds or None, bar_format=shape, disable=None, leave=False
    ) as bar:

        def write(text: str) -> None:
            bar.write(without_controls(text), end="")
            sys.stdout.flush()

        write(VTT_HEADER * (kind == "vtt"))
        for event in events:
            transcript.add(event)
            if isinstance(event, Segment):
                bar.update(min(event.end, seconds or event.end) - bar.n)
                if kind == "text":
                    write(f"{event.text.strip()}\n")
                elif kind in ("srt", "vtt"):
                    write(cue(event, len(transcript.segments), kind))
    if kind == "json":
        print(json.dumps(transcript.plain(), ensure_ascii=False))
    elif kind == "verbose_json":
        print(json.dumps(transcript.verbose(translates=task.translates), ensure_ascii=False))
