"""Opens users' audio and video files with PyAV, which may read nothing but the file itself."""

from typing import BinaryIO

import av

from stretto.media.errors import MediaError


class _Reader:
    """Only what PyAV needs of a file: with its name, FFmpeg would guess the format from that."""

    def __init__(self, data: BinaryIO) -> None:
        self.read, self.tell, self._data = data.read, data.tell, data

    def seek(self, offset: int, whence: int = 0) -> int:
        try:
            return self._data.seek(offset, whence)
        except (OSError, ValueError, OverflowError):  # FFmpeg tries, and copes with failure
            return -1


def open_container(
    data: BinaryIO, formats: str, described: str, **options: str
) -> av.container.InputContainer:
    """`formats` are FFmpeg's names. Playlists and the like would open other files and URLs."""
    data.seek(0)
    options |= {"format_whitelist": formats, "protocol_whitelist": "none"}
    try:
        return av.open(_Reader(data), "r", options=options, metadata_errors="ignore")
    except (av.FFmpegError, OSError, ValueError):
        raise MediaError(f"the file is corrupt, or not {described}") from None
