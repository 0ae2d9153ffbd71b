"""What the converter needs to know about an audio encoder."""

from collections.abc import Callable
from dataclasses import dataclass

from stretto.weights.convert.config import Assumed, Count, ModelConfig
from stretto.weights.convert.family import Parameters
from stretto.weights.convert.layout import Layout
from stretto.weights.convert.text_files import Json

TOWER = r"^(model\.)?audio_tower\."


class AudioConfig(ModelConfig):
    """The keys of `audio_config`, over a few of the whole model."""

    vocab_size: Count = 1  # it has none
    num_mel_bins: Count
    stack_factor: Count = 8

    @property
    def hidden_width(self) -> int:
        return self.intermediate_size or 4 * self.hidden_size


@dataclass(frozen=True)
class AudioProjector:
    kind: str  # clip.projector_type
    connector: str  # a pattern for the start of the names of what follows the tower
    layout: Layout
    output: str  # the last matrix
    defaults: Json  # transformers', for absent keys
    assumed: Assumed
    parameters: Callable[[AudioConfig], Parameters] = lambda _: {}
