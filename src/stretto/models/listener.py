"""Voxtral Realtime's causal encoder, which turns sound into rows as it arrives.

Each position of the language model has `frames` frames of the spectrogram. Two convolutions halve
their number, blocks with a sliding window follow, and the projector merges the rest into one row.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from stretto.backends.ops import Activation, Floats, Network, Ops, Rows, Stage
from stretto.core.batch import GIVEN, PAGE_TOKENS, Given, Span, pages_for
from stretto.models.blocks.attention import Attention, head_size
from stretto.models.blocks.decoder import Block
from stretto.models.blocks.feed_forward import FeedForward
from stretto.models.blocks.norms import rms_norm
from stretto.models.blocks.rope import load_rope
from stretto.models.projection import expand
from stretto.models.source import Source
from stretto.models.stages.chain import Chain

MOST_POSITIONS = 16  # of one stream at a time: enough rows for the kernels' full speed

_PREFIX = "a."
_TAPS, _STRIDE = 3, 2
_LARGEST = 2**10  # only to refuse a wild size before making buffers for it


@dataclass
class Stream:
    """All that the encoder keeps of the sound so far. It does not grow."""

    ring: list[int]  # pages, which are used in turn
    frames: Floats  # the last inputs of the first convolution
    convolved: Floats  # and of the second
    rows: int = 0  # that the blocks have seen


class Listener:
    def __init__(self, language: Source) -> None:
        source = _encoder_source(language)
        self._width, self.bands = source.width, source.count("num_mel_bins")
        self._merged = source.count("stack_factor")
        self.frames = _STRIDE * self._merged
        self.delay = source.count("delay_tokens")  # positions by which the text follows the sound
        self.lead = source.count("left_pad_tokens")  # positions of silence before the sound
        self.loudest = source.number("log_mel_max")
        if max(self.bands, self._merged, self.delay, self.lead) > _LARGEST:
            raise source.file.corrupt(f"a size under {source.family} is above {_LARGEST}")
        self._convolutions = (
            source.projection("conv1", self._width, _TAPS * self.bands),
            source.projection("conv2", self._width, _TAPS * self._width),
        )
        rope = load_rope(source, head_size(source), adjacent=False)
        window = source.count("attention.sliding_window")
        mixers = [Attention(source, block, rope, window=window) for block in source.blocks]
        self._blocks = [
            Block(source, block, mixer, FeedForward(source, block))
            for block, mixer in enumerate(mixers)
        ]
        self._norm = rms_norm(source, "output_norm")
        self._projector = (
            source.projection("projector1", language.width, self._merged * self._width),
            source.projection("projector2", language.width, language.width),
        )
        source.check_all_used()
        self._table = language.tensor("token_embd.weight", language.vocabulary, language.width)

        self._ring_pages = pages_for(window + MOST_POSITIONS * self._merged) + 1
        halves = 2 * rope.head_size * sum(mixer.heads.keys for mixer in mixers)
        self.stream_bytes = 2 * halves * PAGE_TOKENS * self._ring_pages
        self._stages: list[Stage] = []

    def load(self, stage: Callable[[Network, int], Stage], streams: int) -> None:
        """Hands the weights to a back end, with room for so many streams at a time."""
        self._stages = [
            stage(Chain(_TAPS * self.bands, self._convolve), 0),
            stage(Chain(_TAPS * self._width, self._attend), streams * self._ring_pages),
            stage(Chain(self._merged * self._width, self._project), 0),
        ]

    def stream(self, number: int) -> Stream:
        """A new one. Any earlier stream with that number must be over."""
        return Stream(
            list(range(number * self._ring_pages, (number + 1) * self._ring_pages)),
            np.zeros((_TAPS - 1, self.bands), np.float32),
            np.zeros((_TAPS - _STRIDE, self._width), np.float32),
        )

    def encode(self, pieces: Sequence[tuple[Stream, Floats]]) -> list[Floats]:
        """The next rows of several streams, from the frames of up to MOST_POSITIONS of each."""
        convolve, attend, project = self._stages
        inputs = []
        for stream, frames in pieces:
            taps, stream.frames = _unfolded(stream.frames, frames, 1)
            inputs.append(_span(taps))
        spans = []
        for (stream, _), x in zip(pieces, _each(convolve, inputs), strict=True):
            taps, stream.convolved = _unfolded(stream.convolved, x, _STRIDE)
            laps = pages_for(stream.rows + len(taps)) // len(stream.ring) + 1
            spans.append(_span(taps)._replace(start=stream.rows, window_pages=stream.ring * laps))
            stream.rows += len(taps)
        merged = (x.reshape(-1, self._merged * self._width) for x in _each(attend, spans))
        return _each(project, [_span(x) for x in merged])

    def inputs(self, tokens: Sequence[int], rows: Floats) -> Floats:
        """The language model's, at the positions of those rows."""
        looked_up: Floats = np.vstack([self._table.part(each, 1).to_floats() for each in tokens])
        return rows + looked_up

    def _convolve(self, ops: Ops[Rows], x: Rows) -> Rows:
        return expand(ops, x, Activation.GELU, self._convolutions[0])

    def _attend(self, ops: Ops[Rows], x: Rows) -> Rows:
        x = expand(ops, x, Activation.GELU, self._convolutions[1])
        for block in self._blocks:
            x = block(ops, x, last=False)
        return ops.normalize(x, self._norm)

    def _project(self, ops: Ops[Rows], x: Rows) -> Rows:
        first, second = self._projector
        return second(ops, expand(ops, x, Activation.GELU, first))


def _encoder_source(language: Source) -> Source:
    """The encoder's keys and tensors, as though they were a model of their own."""
    file = language.file
    names = [name for name in file.tensors if name.startswith(_PREFIX)]
    language.skip(*names)
    tensors = {name.removeprefix(_PREFIX): file.tensors[name] for name in names}
    metadata = file.metadata | {"general.architecture": f"{language.family}.audio"}
    return Source(replace(file, metadata=metadata, tensors=tensors))


def _unfolded(before: Floats, x: Floats, stride: int) -> tuple[Floats, Floats]:
    """The inputs of a convolution's outputs, side by side; and what goes before the next."""
    both = np.concatenate([before, x])
    taps = np.hstack([both[tap : tap + len(x) : stride] for tap in range(_TAPS)])
    return taps, both[len(x) :]


def _span(values: Floats) -> Span:
    return Span([GIVEN] * len(values), 0, (), 0, given=Given(values))


def _each(stage: Stage, spans: list[Span]) -> list[Floats]:
    return np.split(stage(*spans), np.cumsum([len(span.tokens) for span in spans[:-1]], dtype=int))
