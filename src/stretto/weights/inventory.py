"""The models that the caches hold."""

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from stretto.core.folders import cache_folder
from stretto.core.settings import OUTPUT_TYPES
from stretto.weights import hub
from stretto.weights.conversions import is_converted
from stretto.weights.locate import gguf_models, has_quant
from stretto.weights.locate_voice import voices_among
from stretto.weights.model_file import shard_names

_SUFFIX = re.compile(r"(-\d{5}-of-\d{5})?\.gguf$", re.IGNORECASE)
_QUANT = re.compile(r"[-.]([A-Z0-9_]+)$", re.IGNORECASE)
_CONVERTED = re.compile(rf"(.+?)--(.+)-({'|'.join(OUTPUT_TYPES)})")


@dataclass(frozen=True)
class Cached:
    repository: str  # none, if it is from a URL or a registry
    file: str  # in the repository, or else the name of `own`
    own: Path | None = None  # in Stretto's cache, as opposed to the Hub's or llama.cpp's

    def answers_to(self, name: str) -> bool:
        """As to `-hf`, where the tag may be left out, and be any part of the file's name."""
        repository, _, quant = name.partition(":")
        is_there = bool(repository) and repository == self.repository
        return is_there and (not quant or has_quant(self.file, quant))


def named_models() -> dict[str, Cached]:
    """Voices too. Those of a repository have the names that `-hf` takes."""
    found: dict[str, Cached] = {}
    for path in own_models():
        if not is_converted(path):
            found[stem(path.name)] = Cached("", path.name, path)
        elif converted := _CONVERTED.fullmatch(path.stem):
            repository = f"{converted[1]}/{converted[2]}"
            found[f"{repository}:{converted[3].upper()}"] = Cached(repository, path.name, path)
    files = [(repository, _quant(file), file) for repository, file in hub_models()]
    for repository in sorted(hub.cached_repositories()):
        for copy in hub.cached_files(repository):
            files += [(repository, *voice) for voice in voices_among(copy).items()]
    for repository, tag, file in files:
        for each in tag, stem(file), file:  # the first that no other has taken
            if found.setdefault(f"{repository}:{each}", new := Cached(repository, file)) == new:
                break
    return found


def hub_models() -> list[tuple[str, str]]:
    """Repositories, and the GGUF files in them that have all their parts."""
    found = {
        (repository, name)
        for repository in hub.cached_repositories()
        for copy in hub.cached_files(repository)
        for name in gguf_models(copy)
        if all(part in copy for part in shard_names(name))
    }
    return sorted(found)


def own_models() -> list[Path]:
    """Those that were converted, or fetched from a URL or a registry."""
    files = [*cache_folder().glob("models/*"), *cache_folder().glob("downloads/*/*")]
    return sorted(map(Path, gguf_models([str(file) for file in files])))


def stem(file: str) -> str:
    """Its name, without its suffix and its part number."""
    return _SUFFIX.sub("", PurePosixPath(file).name)


def _quant(file: str) -> str:
    return found[1].upper() if (found := _QUANT.search(stem(file))) else stem(file)
