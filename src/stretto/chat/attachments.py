"""The parts of a message that are not text, in the shapes that clients give them."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stretto.core.errors import RequestError
from stretto.core.media import Medium

MEDIA_MARKER = "<__media__>"  # stands for an item in a raw prompt, as in llama-server
NEEDS_PROJECTOR = "for media, load a model that reads them, with its projector (--mmproj)"
MEDIA_KINDS = "image", "video", "audio"

_KINDS = {
    spelling: kind for kind in MEDIA_KINDS for spelling in (kind, f"{kind}_url", f"input_{kind}")
}


class Place(str):
    """Where a part was in a body of another dialect. JSON cannot make one."""


class Prepared(NamedTuple):
    """An image, a video or a sound, as a prompt takes it."""

    kind: str
    medium: Medium
    placeholder: str  # the text of the token at each position of its runs


Outcome = Prepared | RequestError


@dataclass(eq=False)
class Attachment:
    type: str  # as the part calls itself; empty if only its bytes can tell
    source: Any = field(repr=False)  # text; from the library also a path, bytes or a PIL image
    place: str  # in its message; or in the body, if it is a Place
    # Truncation renders a conversation many times, which must not fetch it as often.
    outcome: Outcome | None = field(default=None, repr=False)

    @property
    def kind(self) -> str:
        return _KINDS.get(self.type, self.type.removesuffix("_url"))

    def place_in(self, message: int) -> str:
        return self.place if isinstance(self.place, Place) else f"messages[{message}].{self.place}"


def attachment_of(part: dict[str, Any], place: str) -> Attachment:
    type_, given = part["type"][:40] or "part", part.get("place")
    kind = _KINDS.get(type_, type_)
    source = _first(part, type_, f"{kind}_url", kind, "source", "url", "path", "data")
    if isinstance(source, dict):
        source = _first(source, "url", "data")
    return Attachment(type_, source, given if isinstance(given, Place) else place)


def placed(part: dict[str, Any], place: str) -> dict[str, Any]:
    """For a translator, so that an error names the part as its caller knows it."""
    return part | {"place": Place(place)}


def _first(fields: dict[str, Any], *keys: str) -> Any:
    return next((fields[key] for key in keys if fields.get(key) is not None), None)
