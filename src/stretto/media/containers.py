"""Opens users' audio and video files with PyAV, which may read nothing but the file itself."""

from typing import BinaryIO

import av

from stretto.media.errors import MediaError


class _Reader:
    """Only what PyAV needs of a file: with its name, FFmpeg would guess the format from that."""

    def __init__(self, data: BinaryIO) -> None:
        self.read, self._data, self._start = data.read, data, data.seek(_tag_size(data))

    def tell(self) -> int:
        return self._data.tell() - self._start

    def seek(self, offset: int, whence: int = 0) -> int:
        try:
            return self._data.seek(offset if whence else offset + self._start, whence) - self._start
        except (OSError, ValueError, OverflowError):  # FFmpeg tries, and copes with failure
            return -1


def _tag_size(data: BinaryIO) -> int:
    """Of an ID3 tag at the start. FFmpeg takes whatever follows a large cover for MP3."""
    data.seek(0)
    if len(head := data.read(10)) < 10 or not head.startswith(b"ID3"):
        return 0
    has_footer = bool(head[5] & 0x10)
    return 10 + 10 * has_footer + sum(byte << 7 * at for at, byte in enumerate(head[:5:-1]))


def open_container(
    data: BinaryIO, formats: str, described: str, **options: str
) -> av.container.InputContainer:
    """`formats` are FFmpeg's names. Playlists and the like would open other files and URLs."""
    options |= {"format_whitelist": formats, "protocol_whitelist": "none"}
    try:
        return av.open(_Reader(data), "r", options=options, metadata_errors="ignore")
    except (av.FFmpegError, OSError, ValueError):
        raise MediaError(f"the file is corrupt, or not {described}") from None
