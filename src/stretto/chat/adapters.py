"""Which LoRA adapters and control vectors act on a request, and how strongly."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import Field

from stretto.core.batch import AdapterUse, Traits
from stretto.core.errors import RequestError
from stretto.core.fields import Fields
from stretto.core.folders import local_path
from stretto.core.settings import LARGEST_SCALE
from stretto.engine.model import Model
from stretto.models.control_vector import ControlVector, load_directions, steering

Scale = Annotated[float, Field(ge=-LARGEST_SCALE, le=LARGEST_SCALE)]
Layer = Annotated[int, Field(ge=0, lt=2**31)]


class LoraScale(Fields):
    id: int
    scale: Scale = 0


class VectorScale(LoraScale):
    layer_start: Layer | None = None
    layer_end: Layer | None = None


class Adapters:
    """Any thread may use it. A change applies to the requests that come after it."""

    def __init__(self, model: Model) -> None:
        self._source, settings = model.wiring.source, model.settings
        self.loras = self._source.adapters
        self.scales = [float(scale) for _, scale in settings.lora]
        self._changing = threading.Lock()
        layers = settings.control_vector_layers or (None, None)
        self._set_vectors(
            [
                self._read(local_path(name), scale, *layers)
                for name, scale in settings.control_vectors
            ]
        )

    def traits(self, prompt: list[int], given: Sequence[LoraScale] | None) -> Traits:
        uses = []
        for index, scale in enumerate(self.scales if given is None else self._listed(given)):
            if scale and (first := self.loras[index].first_position(prompt)) is not None:
                uses.append(AdapterUse(index, scale, first))
        return Traits(adapters=tuple(uses), steering=self._steering)

    def scale_loras(self, given: Sequence[LoraScale]) -> None:
        self.scales = self._listed(given)

    def load_vector(self, path: Path, scale: float, first: int | None, last: int | None) -> int:
        """Its id. A path that is loaded already keeps the one it has."""
        vector = self._read(path, scale, first, last)
        with self._changing:
            paths = [*(known.path.resolve() for known in self.vectors), path.resolve()]
            index = paths.index(paths[-1])
            self._set_vectors([*self.vectors[:index], vector, *self.vectors[index + 1 :]])
        return index

    def unload_vector(self, index: int) -> None:
        with self._changing:
            _check_id("id", index, len(self.vectors), "control vector")
            self._set_vectors([*self.vectors[:index], *self.vectors[index + 1 :]])

    def scale_vectors(self, given: Sequence[VectorScale]) -> None:
        with self._changing:
            vectors = [replace(vector, scale=0.0) for vector in self.vectors]
            for each in given:
                _check_id("id", each.id, len(vectors), "control vector")
                vectors[each.id] = _tuned(
                    vectors[each.id], each.scale, each.layer_start, each.layer_end
                )
            self._set_vectors(vectors)

    def _listed(self, given: Sequence[LoraScale]) -> list[float]:
        scales = [0.0] * len(self.loras)
        for each in given:
            _check_id("lora", each.id, len(scales), "adapter")
            scales[each.id] = each.scale
        return scales

    def _read(self, path: Path, scale: float, first: int | None, last: int | None) -> ControlVector:
        directions = load_directions(path, self._source)
        return _tuned(
            ControlVector(path, directions, scale, 1, len(directions)), scale, first, last
        )

    def _set_vectors(self, vectors: list[ControlVector]) -> None:
        self.vectors, self._steering = vectors, steering(vectors)


def _tuned(
    vector: ControlVector, scale: float, first: int | None, last: int | None
) -> ControlVector:
    first, last = vector.first if first is None else first, vector.last if last is None else last
    if first > last:
        raise RequestError("layer_start", f"layers {first} to {last} are not a range")
    return replace(vector, scale=scale, first=first, last=last)


def _check_id(field: str, index: int, count: int, kind: str) -> None:
    if not 0 <= index < count:
        loaded = f"the ids are 0 to {count - 1}" if count else "none is loaded"
        raise RequestError(field, f"there is no {kind} {index}; {loaded}")
