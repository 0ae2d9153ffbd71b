"""What training needs of a head."""

import json
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import Tensor, nn

from features import Sample
from layers import Mix, block_config, norm
from target import Target


class Head(nn.Module, ABC):
    """It borrows the target's embeddings and output matrix, and leaves them as they are."""

    depth: int  # of the drafts that it is judged by

    def __init__(self, target: Target, example: Sample, vocabulary: Tensor) -> None:
        super().__init__()
        self.embeddings, self.output = target.embeddings, target.output
        self.vocabulary, self.taps, self.width = vocabulary, target.taps, self.output.shape[1]
        self._context = target.config.max_position_embeddings
        self.fc = Mix(example.taps.square().mean(0).sqrt() + 1e-6, self.width)
        self.norm = norm(self.width)
        nn.init.constant_(self.norm.weight, example.final.std(0).median().item())

    @abstractmethod
    def forward(self, sample: Sample, anchors: Tensor, depth: int) -> Tensor:
        """[anchor, depth, channel]: states that guess the tokens after each anchor.

        An anchor is a position whose token is known, and which the target has not read yet.
        """

    @abstractmethod
    def lesson(self, sample: Sample, progress: float) -> tuple[Tensor, int, Tensor]:
        """The anchors, the depth and the tokens to learn on, so far into the training."""

    @abstractmethod
    def proposable(self) -> Tensor:
        """The tokens that its drafts are chosen from."""

    @abstractmethod
    def published(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """The kind's own keys of config.json, and its tensors that are not parameters."""

    def save(self, folder: Path) -> None:
        """A reader never meets half a file."""
        config, more = self.published()
        config |= block_config(self.width) | {
            "vocab_size": len(self.embeddings),
            "max_position_embeddings": self._context,
            "tie_word_embeddings": False,
        }
        tensors = self.state_dict() | {"fc.weight": self.fc.folded()} | more
        partial = folder / ".partial"
        partial.write_text(json.dumps(config, indent=2) + "\n")
        partial.replace(folder / "config.json")
        save_file(
            {name: t.detach().cpu() for name, t in tensors.items()}, partial, {"format": "pt"}
        )
        partial.replace(folder / "model.safetensors")
