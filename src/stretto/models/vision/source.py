"""The keys of an mmproj file that only image encoders have."""

import numpy as np

from stretto.backends.ops import Floats
from stretto.models.stages.source import EncoderSource

_LARGEST_MERGE = 16  # only to refuse a wild size before making buffers for it


class VisionSource(EncoderSource):
    prefix, section = "v", "vision"

    @property
    def patch_size(self) -> int:
        return self.count("vision.patch_size")

    def merge(self, key: str, default: int | None = None) -> int:
        """The side of the square of patches that becomes one token."""
        if (side := self.count(f"vision.{key}", default)) > _LARGEST_MERGE:
            raise self.file.corrupt(f"clip.vision.{key} is {side}")
        return side

    def colors(self, key: str) -> Floats:
        values = self.file.get_list(name := f"clip.vision.{key}", float)[:3]
        least = 1e-6 if key == "image_std" else -1e6
        if len(values) != 3 or not all(least < value < 1e6 for value in values):
            raise self.file.corrupt(f"{name} is {values}")
        return np.array(values, np.float32)
