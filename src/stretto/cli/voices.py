"""From flags to voices. What runs one is slow to import, so it is imported only if it is needed."""

import importlib
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from stretto.chat.service import Service
from stretto.cli.flags.parser import Given
from stretto.cli.settings import engine_settings, serving_settings
from stretto.cli.startup import long_lived_objects
from stretto.core.errors import ModelError
from stretto.core.machine import usable_cores
from stretto.core.settings import EngineSettings
from stretto.speaking.voice import Voice, Voices
from stretto.weights.locate_voice import is_piper_voice
from stretto.weights.model_file import ModelFile


def load_voices(
    given: Given, paths: Sequence[Path], service: Service | None, running: ExitStack
) -> Voices | None:
    """The server's own model comes first, if it speaks."""
    own = [service] if service and _speaks(service.model.file) else []
    if not (own or paths):
        return None
    settings = engine_settings(given)
    with long_lived_objects():
        voices = [*map(_voice_of, own), *(_load(path, settings, running) for path in paths)]
        # A missing extra is named now, and the first caller does not wait for this.
        importlib.import_module("stretto.media.audio.encoding")
    loaded = Voices(voices, serving_settings(given), settings.parallel)
    running.callback(loaded.close)
    return loaded


def _load(path: Path, settings: EngineSettings, running: ExitStack) -> Voice:
    if is_piper_voice(path):
        from stretto.speaking.piper import PiperVoice

        return PiperVoice(path, settings.threads or usable_cores())
    if not _speaks(ModelFile.open(path)):
        raise ModelError(f"{path} cannot speak; give --voice a Piper voice or a Soprano model")
    own = EngineSettings(
        parallel=settings.parallel, threads=settings.threads, cache_ram=0, cache_disk=0
    )
    service = Service.load(path, own)
    running.callback(service.close)
    return _voice_of(service)


def _speaks(file: ModelFile) -> bool:
    return file.get("general.architecture", str, "") == "soprano"


def _voice_of(service: Service) -> Voice:
    from stretto.speaking.soprano import SopranoVoice

    return SopranoVoice(service)
