"""Piper's voices, each of which is a file NAME.onnx with NAME.onnx.json beside it."""

from collections.abc import Collection
from difflib import get_close_matches
from pathlib import Path, PurePosixPath

from stretto.core.errors import ModelError
from stretto.weights import hub
from stretto.weights.hub import Remote


def is_piper_voice(file: Path | str) -> bool:
    return str(file).lower().endswith(".onnx")


def voice_files(file: str) -> list[str]:
    return [file, f"{file}.json"]


def voices_among(names: Collection[str]) -> dict[str, str]:
    """The files, by the names of their voices."""
    files = (name for name in sorted(names) if is_piper_voice(name) and f"{name}.json" in names)
    return {PurePosixPath(file).stem: file for file in files}


def cached_voice(repository: str, name: str) -> Path | None:
    """The only voice that has been fetched needs no name."""
    for copy in hub.cached_files(repository):
        voices = voices_among(copy)
        if file := voices.get(name or _only(voices)):
            return copy[file]
    return None


def fetch_voice(repository: str, voices: dict[str, str], name: str, remote: Remote) -> Path:
    """The only voice of a repository needs no name."""
    name = name or _only(voices)
    if name not in voices:
        problem = f"has no voice {name}" if name else f"has {len(voices)} voices"
        [near] = get_close_matches(name or "en_US-ljspeech-medium", voices, 1, 0)
        raise ModelError(f"{repository} {problem}; name one, as in {repository}:{near}")
    files = voice_files(voices[name])
    return cached_voice(repository, name) or hub.download(repository, files, remote)[0]


def _only(voices: dict[str, str]) -> str:
    return next(iter(voices)) if len(voices) == 1 else ""
