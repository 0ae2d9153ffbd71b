"""The last stage: the head learns the target's distributions, and is judged on held-out text."""

import argparse
import logging
import random
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn import functional

from dflash import DFlash
from eagle3 import Eagle3
from features import Sample, sample_files
from head import Head
from optimizer import Optimizer
from target import Target

log = logging.getLogger(__name__)

_KINDS = {"eagle3": Eagle3, "dflash": DFlash}
_BATCH = 600  # rows of drafts, at least
_WARM_UP, _SAVE_EVERY = 15, 120  # steps, and seconds
_FADING = 0.7  # a guess counts only if those before it are right
_TEMPERATURE = 0.8  # of the teacher; near that of most requests, and nearer to greedy ones than 1


def fit(given: argparse.Namespace, work: Path, deadline: float) -> None:
    files, held_out = sample_files(work, "training"), sample_files(work, "held_out")
    target, device = Target(given.model, given.device), given.device
    vocabulary = _commonest(files, len(target.output), given.draft_vocabulary).to(device)
    head = _KINDS[given.kind](target, _example(files, device), vocabulary).to(device)
    del target
    optimizer, samples = Optimizer(head), _endless(files, device)
    start = saved = time.monotonic()
    steps, anchors, losses = 0, 0, []
    while (now := time.monotonic()) < deadline or not steps:
        progress, rows = min((now - start) / max(deadline - start, 1), 1), 0
        while rows < _BATCH:
            loss, count, depth = _learn(head, next(samples), progress)
            rows, anchors = rows + count * depth, anchors + count
            losses.append(loss)
        steps += 1
        optimizer.step(given.learning_rate * min(steps / _WARM_UP, 1, 1.5 * (1.01 - progress)))
        if now - saved > _SAVE_EVERY:
            head.save(given.output)
            log.info("step %d, %d anchors: loss %.3f", steps, anchors, sum(losses) / len(losses))
            _judge(head, held_out[:6], device)
            saved, losses = now, []
    head.save(given.output)
    log.info("wrote %s after %d steps and %d anchors", given.output, steps, anchors)
    _judge(head, held_out, device)


def _commonest(files: list[Path], size: int, wanted: int) -> Tensor:
    """Among equals the lowest ids win, since a tokenizer lists its commonest pieces first."""
    counts = torch.zeros(size, dtype=torch.long)
    for path in files:
        with safe_open(path, "pt") as file:
            counts += file.get_tensor("tokens").unique().bincount(minlength=size)
    return counts.argsort(descending=True, stable=True)[:wanted].sort().values


def _example(files: list[Path], device: str) -> Sample:
    """Typical rows. A prompt's first are not: attention parks on their huge values."""
    samples = [Sample.load(path, device) for path in files[:16]]
    rows = [(s.tokens[s.reply], s.reply, s.taps[s.reply], s.final[s.reply]) for s in samples]
    return Sample(*map(torch.cat, zip(*rows, strict=True)))


def _endless(files: list[Path], device: str) -> Iterator[Sample]:
    rng = random.Random(0)
    while True:
        yield from (Sample.load(path, device) for path in rng.sample(files, len(files)))


def _learn(head: Head, sample: Sample, progress: float) -> tuple[float, int, int]:
    """Adds to the gradients. Returns the first guess's loss, and the drafts' number and depth."""
    anchors, depth, tokens = head.lesson(sample, progress)
    output, first, last = head.output[tokens], sample.reply[0], len(sample.tokens) - 1
    teacher = (sample.final[first:] / _TEMPERATURE @ output.T).softmax(-1)
    steps = torch.arange(depth, device=anchors.device)
    imitated = anchors[:, None] + steps
    logits = head(sample, anchors, depth) @ output.T
    wanted = teacher[imitated.clamp(max=last).flatten() - first]
    losses = functional.cross_entropy(logits.flatten(0, 1), wanted, reduction="none")
    losses = losses.view_as(imitated)
    ((losses * _FADING**steps * (imitated <= last)).sum() / _BATCH).backward()
    return losses[:, 0].mean().item(), len(anchors), depth


@torch.no_grad()
def _judge(head: Head, files: list[Path], device: str) -> None:
    """Replays greedy replies, with a chain of the head's likeliest tokens at every step."""
    tokens = head.proposable()
    output, runs, steps = head.output[tokens], [], 0
    for path in files:
        sample = Sample.load(path, device)
        anchors = sample.reply[:-1]
        guesses = tokens[(head(sample, anchors, head.depth) @ output.T).argmax(-1)]
        padded = functional.pad(sample.tokens, (0, head.depth), value=-1)
        right = guesses == padded.unfold(0, head.depth, 1)[anchors + 1]
        accepted, place = right.cumprod(1).sum(1).tolist(), 0
        while place < len(accepted):
            place, steps = place + accepted[place] + 1, steps + 1
        runs += accepted
    shares = (sum(run > depth for run in runs) / len(runs) for depth in range(head.depth))
    log.info(
        "%d held-out replies: %.3f tokens a step; right up to each depth: %s",
        *(len(files), len(runs) / steps, " ".join(f"{share:.1%}" for share in shares)),
    )
