"""What the drafting networks have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from stretto.backends.ops import Lookup, Ops, Rows
from stretto.core.errors import ModelError
from stretto.models.blocks.decoder import Decoder
from stretto.models.source import Source

_MOST_EXTRA_TOKENS = 128  # by which the padding of two vocabularies may differ
_FIRST_COMPARED = 5  # as in llama.cpp; the first tokens are often renamed control tokens


class DraftNetwork(ABC):
    type: str  # as `--spec-type` has it
    block: tuple[int, ...] = ()  # what follows the last token, if one step guesses many
    tokens: Sequence[int] | None = None  # of its logits, if they are not the target's own

    def __init__(self, source: Source, target: Decoder) -> None:
        self.source, self._target = source, target

    @abstractmethod
    def follow(self, ops: Ops[Rows]) -> Rows:
        """The target's forward pass, with what the drafter must keep of it."""

    @abstractmethod
    def forward(self, ops: Ops[Rows]) -> Rows:
        """A step of guessing. It writes only at positions that the target has not reached."""


def side_by_side(ops: Ops[Rows], parts: Sequence[Rows], width: int) -> Rows:
    return ops.columns(parts, np.arange(len(parts) * width))


def misfit(source: Source, target: Source, problem: str) -> ModelError:
    return ModelError(
        f"{source.file.path} cannot draft for {target.file.path.name}: {problem}; "
        "use a drafter that was made for this model"
    )


def check_vocabulary(source: Source, target: Source) -> None:
    """A head may have no tokens of its own, and state only their number."""
    own, wanted = (
        each.file.get_list("tokenizer.ggml.tokens", str, []) for each in (source, target)
    )
    size = len(own) or source.count("vocab_size", len(wanted))
    if abs(size - len(wanted)) > _MOST_EXTRA_TOKENS:
        raise misfit(source, target, f"its vocabulary has {size} tokens, not {len(wanted)}")
    for token in range(_FIRST_COMPARED, min(len(own), len(wanted))):
        if own[token] != wanted[token]:
            problem = f"in its vocabulary, token {token} is {own[token]!r}, not {wanted[token]!r}"
            raise misfit(source, target, problem)


def target_blocks(source: Source, target: Source, usual: list[int] | None = None) -> list[int]:
    """Those whose inputs the head reads, checked against the matrix that joins them."""
    blocks = source.file.get_list(f"{source.family}.target_layers", int, usual)
    if not blocks or not all(0 <= block <= len(target.blocks) for block in blocks):
        raise misfit(source, target, f"it reads blocks {blocks}, of {len(target.blocks)}")
    if (width := source.extent("fc.weight", -1)) != len(blocks) * target.width:
        problem = f"it reads a width of {width / len(blocks):g}, not {target.width}"
        raise misfit(source, target, problem)
    return blocks


class Vocabulary:
    """A head's own embeddings and output matrix, or the target's where it has none."""

    def __init__(
        self, source: Source, target: Source, decoder: Decoder, names: tuple[str, str]
    ) -> None:
        (table, head), width, self._decoder = names, source.width, decoder
        self._table = self._head = None
        if source.holds(f"{table}.weight"):
            self._table = source.tensor(
                f"{table}.weight", source.extent(f"{table}.weight", -2), width
            )
        self.size = target.vocabulary
        if source.holds(f"{head}.weight"):
            self.size = source.extent(f"{head}.weight", -2)
            self._head = source.projection(head, self.size, width)
        if width != target.width and not (self._table and self._head):
            raise misfit(source, target, f"its width is {width}, not {target.width}")

    def embed(self, ops: Ops[Rows]) -> Rows:
        if self._table:
            return ops.embed(self._table, Lookup.NEAREST_TOKEN)
        return self._decoder.embeddings(ops)

    def logits(self, ops: Ops[Rows], x: Rows) -> Rows:
        return (self._head or self._decoder.head)(ops, ops.output_rows(x))
