"""A projector that nobody named: it is used if it can be, and never stops a model from loading."""

import logging
from collections.abc import Callable
from pathlib import Path

from stretto.core.errors import ModelError
from stretto.core.settings import EngineSettings
from stretto.engine.model import open_network
from stretto.media.processors import processors_for
from stretto.weights.model_file import ModelFile

log = logging.getLogger(__name__)


def usable_projector(find: Callable[[], Path | None], model: Path, settings: EngineSettings) -> str:
    """Its path, or nothing."""
    try:
        if not (path := find()):
            return ""
    except ModelError as error:
        return _without(error)
    from stretto.models.encoders import Encoders

    source = open_network(model, settings).source  # its faults are not the projector's
    try:
        file = ModelFile.open(path)
        Encoders(file, source)
        processors_for(file, source.file)
    except ModelError as error:
        return _without(error)
    return str(path)


def _without(error: ModelError) -> str:
    log.warning("this model will read only text, as its projector cannot be used: %s", error)
    return ""
