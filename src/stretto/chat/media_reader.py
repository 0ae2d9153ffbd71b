"""Attachments, to what a prompt takes. A conversation comes again each turn, so that is kept."""

import hashlib
import io
import os
import re
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple
from urllib.parse import unquote

from stretto.chat.attachments import MEDIA_KINDS, NEEDS_PROJECTOR, Attachment, Prepared
from stretto.core.errors import ContextExceededError, RequestError, first_line
from stretto.core.media import Run, pixel_bytes
from stretto.media.errors import MediaError
from stretto.media.processors import Processor, Processors
from stretto.media.sources import MediaPolicy, read_source

if TYPE_CHECKING:
    from stretto.media.processors.audio import AudioProcessor

MOST_ITEMS = 500
MOST_DECODERS = 4  # at once, as each may hold hundreds of megabytes
_MOST_BYTES = 512 * 2**20
_MOST_QUEUED_BYTES = 512 * 2**20  # of pixels; a small file can become many megabytes of tiles
_ENTRY_BYTES = 1024
_FETCH_SECONDS = 60  # after which a request starts on no further URL
_VIDEO_SHARE, _LONGEST_VIDEO = 4, 10_000  # one part in so many of the context; in tokens

_URL = re.compile(r"\s*https?:", re.IGNORECASE)
_FILE = re.compile(r"\s*file:(?://(?:localhost(?=/))?)?", re.IGNORECASE)
_DATA = re.compile(r"\s*data:", re.IGNORECASE)
_LONGEST_PATH = 4096
# MP4 and QuickTime, but not the still pictures in their container; Matroska, AVI, FLV and MPEG
_VIDEO_FILE = re.compile(
    rb"....(ftyp(?!hei|hev|mif1|msf1|avi)|moov|mdat)|\x1aE\xdf\xa3|RIFF....AVI |FLV|\0\0\1\xba",
    re.DOTALL,
)


class Sender(NamedTuple):
    tenant: str = ""
    is_local: bool = False  # the process's own user, who may name any file
    may_wait: bool = True  # for fetching and decoding


ANYONE = Sender()


class WouldWaitError(Exception):
    """The request must be made again, on a thread that others can do without."""

    def __init__(self, *, for_network: bool) -> None:
        self.for_network = for_network


class TooManyItemsError(RequestError):
    def __init__(self, field: str, count: int) -> None:
        problem = f"the request has {count} images and other media, and the limit is {MOST_ITEMS}"
        super().__init__(field, f"{problem}; leave out the oldest")


class _TooLargeError(ContextExceededError):
    def __init__(self, error: ContextExceededError, context: int, remedy: str) -> None:
        super().__init__(error.prompt_tokens, context, remedy=remedy, exact=False)
        self.remedy = remedy


class Item(NamedTuple):
    attachment: Attachment
    place: str
    is_required: bool  # any other may be left out, with a note


class MediaReader:
    def __init__(self, processors: Processors, policy: MediaPolicy, context: int) -> None:
        self.processors, self._policy, self._context = processors, policy, context
        seen: tuple[str, ...] = ("image", "video") if processors.vision else ()
        self.kinds = (*seen, "audio") if processors.audio else seen
        self._cache, self._decoders = _Cache(), threading.Semaphore(MOST_DECODERS)
        self.queued: Callable[[], int] = lambda: 0  # bytes of pixels that wait in the engine

    def read(self, items: Sequence[Item], sender: Sender) -> None:
        """Gives each attachment its outcome, or raises that of one which is required."""
        if len(items) > MOST_ITEMS:
            raise TooManyItemsError(items[MOST_ITEMS].place, len(items))
        if not sender.may_wait and any(_is(_URL, item.attachment.source) for item in items):
            raise WouldWaitError(for_network=True)
        while items and sender.may_wait and self.queued() > _MOST_QUEUED_BYTES:
            time.sleep(0.05)
        deadline, tokens = time.monotonic() + _FETCH_SECONDS, 0
        for attachment, place, is_required in sorted(items, key=lambda item: not item.is_required):
            if attachment.outcome is None:
                attachment.outcome = self._outcome(attachment, sender, deadline)
            match attachment.outcome:
                case Prepared(_, medium, _):
                    tokens += sum(run.length for run in medium if isinstance(run, Run))
                    if tokens >= self._context:  # so what a request holds in memory has a bound
                        raise ContextExceededError(tokens, self._context, place, exact=False)
                case _TooLargeError(prompt_tokens=needed, remedy=remedy) if is_required:
                    raise ContextExceededError(needed, self._context, place, remedy, exact=False)
                case error if is_required:
                    raise RequestError(place, str(error))

    def _outcome(
        self, attachment: Attachment, sender: Sender, deadline: float
    ) -> Prepared | RequestError:
        source, kind = attachment.source, attachment.kind
        if sender.is_local and isinstance(source, str):
            source = _path_in(source) or source
        if _is(_URL, source) and time.monotonic() > deadline:
            return RequestError(None, f"the request's URLs took more than {_FETCH_SECONDS} s")
        key = None
        if isinstance(source, str) and not (_is(_URL, source) or _is(_FILE, source)):
            # The text is the content, so a hit need not even undo the base64.
            digest = hashlib.sha256(source.encode(errors="replace")).digest()
            if known := self._cache.get(key := _Key(sender.tenant, f"{kind} as text", digest)):
                return known
        if not sender.may_wait:
            raise WouldWaitError(for_network=False)
        try:
            with self._opened(source, sender) as data:
                key = key or _Key(sender.tenant, kind, _digest(data))
                if not (outcome := self._cache.get(key)):
                    with self._decoders:  # while it waited, another may have done the same
                        outcome = self._cache.get(key) or self._decoded(data, kind)
                        self._cache.put(key, outcome)
                return outcome
        except MediaError as error:
            return RequestError(None, str(error))

    def _opened(self, source: Any, sender: Sender) -> AbstractContextManager[BinaryIO]:
        if isinstance(source, str) and source:
            return read_source(source, self._policy)
        if sender.is_local:
            if isinstance(source, os.PathLike):
                return _local_file(Path(os.path.expanduser(source)))  # noqa: PTH111 (never raises)
            if isinstance(source, bytes | bytearray | memoryview):
                return io.BytesIO(source)
            if hasattr(source, "getexif"):
                return _as_png(source)
            raise MediaError("expected a URL, base64 data, a path, bytes or a PIL image")
        raise MediaError("expected a URL or base64 data")

    def _decoded(self, data: BinaryIO, kind: str) -> Prepared | RequestError:
        """An item of a raw prompt has no kind, and is whatever it can be read as."""
        vision, audio = self.processors
        if audio and (kind == "audio" or not vision):
            return self._heard(audio, data)
        assert vision
        seen = self._seen(vision, data, kind)
        if kind or not audio or isinstance(seen, Prepared | _TooLargeError):
            return seen
        if isinstance(heard := self._heard(audio, data), Prepared | _TooLargeError):
            return heard
        return RequestError(None, f"as a picture, {seen}; as a sound, {heard}")

    def _heard(self, processor: "AudioProcessor", data: BinaryIO) -> Prepared | RequestError:
        try:
            return Prepared("audio", processor.file(data, self._context - 1), processor.placeholder)
        except ContextExceededError as error:
            remedy = f"raise -c, as a second of audio takes {processor.tokens_per_second:g} tokens"
            return _TooLargeError(error, self._context, remedy)
        except MediaError as error:
            return RequestError(None, str(error))

    def _seen(self, processor: Processor, data: BinaryIO, kind: str) -> Prepared | RequestError:
        """The room is the same on every turn, or a video's frames would change."""
        start = data.read(16)
        data.seek(0)
        is_video = kind == "video" or _VIDEO_FILE.match(start)  # some clients have only image parts
        try:
            if is_video:
                room = min(self._context // _VIDEO_SHARE, _LONGEST_VIDEO)
                return Prepared("video", processor.video(data, room), processor.video_placeholder)
            medium = processor.image(data, self._context - 1)
            return Prepared("image", medium, processor.placeholder)
        except ContextExceededError as error:
            if is_video:
                problem = f"a video may take {room} tokens, a quarter of the context"
                return RequestError(None, f"{problem}, and this needs more; raise -c")
            return _TooLargeError(error, self._context, "raise -c, or lower --image-max-tokens")
        except MediaError as error:  # a new one, whose traceback keeps no pixels alive
            return RequestError(None, str(error))


def limitation(reader: MediaReader | None) -> str:
    kinds = ("images" if kind == "image" else kind for kind in (reader.kinds if reader else ()))
    *others, last = "text", *kinds
    return f"this model reads only {', '.join(others)}{' and ' * bool(others)}{last}"


def refusal(reader: MediaReader | None, attachment: Attachment, place: str) -> RequestError:
    problem = f"{limitation(reader)}, not parts of the type {attachment.type!r}"
    remedy = f"; {NEEDS_PROJECTOR}" if attachment.kind in MEDIA_KINDS else ""
    return RequestError(place, problem + remedy)


class _Key(NamedTuple):
    tenant: str
    kind: str
    digest: bytes


class _Cache:
    """When it is full, those that were used longest ago go."""

    def __init__(self) -> None:
        self._entries: OrderedDict[_Key, Prepared | RequestError] = OrderedDict()
        self._size, self._lock = 0, threading.Lock()

    def get(self, key: _Key) -> Prepared | RequestError | None:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def put(self, key: _Key, outcome: Prepared | RequestError) -> None:
        with self._lock:
            if key not in self._entries and (size := _size(outcome)) <= _MOST_BYTES:
                self._entries[key] = outcome
                self._size += size
            while self._size > _MOST_BYTES:
                self._size -= _size(self._entries.popitem(last=False)[1])


def _size(outcome: Prepared | RequestError) -> int:
    pieces = outcome.medium if isinstance(outcome, Prepared) else ()
    return _ENTRY_BYTES + pixel_bytes(run for run in pieces if isinstance(run, Run))


def _is(scheme: re.Pattern[str], source: Any) -> bool:
    return isinstance(source, str) and bool(scheme.match(source))


def _digest(data: BinaryIO) -> bytes:
    digest = hashlib.sha256()
    while chunk := data.read(2**20):
        digest.update(chunk)
    data.seek(0)
    return digest.digest()


def _path_in(text: str) -> Path | None:
    """Base64 has no dot, and is seldom the name of a file."""
    if scheme := _FILE.match(text):
        return Path(unquote(text[scheme.end() :]))
    if len(text) > _LONGEST_PATH or _URL.match(text) or _DATA.match(text):
        return None
    is_path = "." in text or text.startswith("~") or os.path.exists(text)  # noqa: PTH110 (never raises)
    return Path(text) if is_path else None


@contextmanager
def _local_file(path: Path) -> Iterator[BinaryIO]:
    try:
        if path.exists() and not path.is_file():  # a pipe or a device might never end
            raise MediaError(f"{path} is not a file")
        file = path.open("rb")
    except (OSError, ValueError) as error:
        raise MediaError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    with file:
        yield file


def _as_png(image: Any) -> io.BytesIO:
    """So that a PIL image takes the same way as a file. It is not compressed."""
    data = io.BytesIO()
    try:
        exif = image.getexif()
        if image.mode not in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16", "I;16B"):
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        image.save(data, "PNG", compress_level=0, exif=exif)
    except (OSError, ValueError, SystemError) as error:
        raise MediaError(f"the PIL image cannot be read ({first_line(error)})") from None
    data.seek(0)
    return data
