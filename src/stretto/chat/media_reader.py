"""Attachments, to what a prompt takes, within the limits of a request."""

import hashlib
import re
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from stretto.chat.attachments import MEDIA_KINDS, NEEDS_PROJECTOR, Attachment, Outcome, Prepared
from stretto.chat.media_cache import Key, MediaCache
from stretto.chat.media_sources import is_inline, is_url, open_source, path_in
from stretto.core.errors import ContextExceededError, RequestError
from stretto.core.media import Run
from stretto.media.errors import MediaError
from stretto.media.processors import Processor, Processors
from stretto.media.sources import MediaPolicy

if TYPE_CHECKING:
    from stretto.media.processors.audio import AudioProcessor

MOST_ITEMS = 500
MOST_DECODERS = 4  # at once, as each may hold hundreds of megabytes
_MOST_QUEUED_BYTES = 512 * 2**20  # of pixels; a small file can become many megabytes of tiles
_FETCH_SECONDS = 60  # after which a request starts on no further URL
_VIDEO_SHARE, _LONGEST_VIDEO = 4, 10_000  # one part in so many of the context; in tokens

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
        self._cache, self._decoders = MediaCache(), threading.Semaphore(MOST_DECODERS)
        self.queued: Callable[[], int] = lambda: 0  # bytes of pixels that wait in the engine

    def read(self, items: Sequence[Item], sender: Sender) -> None:
        """Gives each attachment its outcome, or raises that of one which is required."""
        if len(items) > MOST_ITEMS:
            raise TooManyItemsError(items[MOST_ITEMS].place, len(items))
        if not sender.may_wait and any(is_url(item.attachment.source) for item in items):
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

    def _outcome(self, attachment: Attachment, sender: Sender, deadline: float) -> Outcome:
        source, kind = attachment.source, attachment.kind
        if sender.is_local and isinstance(source, str):
            source = path_in(source) or source
        if is_url(source) and time.monotonic() > deadline:
            return RequestError(None, f"the request's URLs took more than {_FETCH_SECONDS} s")
        key = None
        if is_inline(source):  # a hit need not even undo the base64
            digest = hashlib.sha256(source.encode(errors="replace")).digest()
            if known := self._cache.get(key := Key(sender.tenant, f"{kind} as text", digest)):
                return known
        if not sender.may_wait:
            raise WouldWaitError(for_network=False)
        try:
            with open_source(source, self._policy, is_local=sender.is_local) as data:
                key = key or Key(sender.tenant, kind, _digest(data))
                if not (outcome := self._cache.get(key)):
                    with self._decoders:  # while it waited, another may have done the same
                        outcome = self._cache.get(key) or self._decoded(data, kind)
                        self._cache.put(key, outcome)
                return outcome
        except MediaError as error:
            return RequestError(None, str(error))

    def _decoded(self, data: BinaryIO, kind: str) -> Outcome:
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

    def _heard(self, processor: "AudioProcessor", data: BinaryIO) -> Outcome:
        try:
            return Prepared("audio", processor.file(data, self._context - 1), processor.placeholder)
        except ContextExceededError as error:
            remedy = f"raise -c, as a second of audio takes {processor.tokens_per_second:g} tokens"
            return _TooLargeError(error, self._context, remedy)
        except MediaError as error:
            return RequestError(None, str(error))

    def _seen(self, processor: Processor, data: BinaryIO, kind: str) -> Outcome:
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


def _digest(data: BinaryIO) -> bytes:
    digest = hashlib.sha256()
    while chunk := data.read(2**20):
        digest.update(chunk)
    data.seek(0)
    return digest.digest()
