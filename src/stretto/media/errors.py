"""What can be wrong with an image, a video or a sound."""

from stretto.core.errors import StrettoError


class MediaError(StrettoError):
    """The caller's mistake. The text names the cause and any limit, but not the item."""
