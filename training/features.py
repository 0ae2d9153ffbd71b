"""The second stage: the model's hidden states for its own text, a file for each reply."""

import json
import logging
import shutil
import time
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from target import Target

log = logging.getLogger(__name__)


class Sample(NamedTuple):
    tokens: Tensor
    reply: Tensor  # the positions of its tokens
    taps: Tensor
    final: Tensor

    @classmethod
    def load(cls, path: Path, device: str) -> "Sample":
        stored = load_file(path, device)
        return cls(**stored | {name: stored[name].float() for name in ("taps", "final")})


def sample_files(work: Path, part: str) -> list[Path]:
    if not (files := sorted((work / part).glob("*.safetensors"))):
        raise SystemExit(f"{work / part} has no hidden states; run the earlier stages first")
    return files


def extract(model: str, work: Path, device: str, deadline: float) -> None:
    """Out of time, it stops early, and the head learns from fewer replies."""
    target = Target(model, device)
    for part in "held_out", "training":
        lines = (work / f"{part}.jsonl").read_text().splitlines()
        shutil.rmtree(work / part, ignore_errors=True)
        (work / part).mkdir()
        replies = total = 0
        for line in map(json.loads, lines):
            if part == "training" and replies and time.monotonic() > deadline:
                break
            if len(line["reply"]) < 2:
                continue
            prompt = line["prompt"]
            tokens = torch.tensor(prompt + line["reply"])
            # Half precision would overflow: a few values in the residual stream are huge.
            states = (each.to("cpu", torch.bfloat16) for each in target.states(tokens))
            sample = Sample(tokens, torch.arange(len(prompt), len(tokens)), *states)
            save_file(sample._asdict(), work / part / f"{replies:07}.safetensors")
            replies, total = replies + 1, total + len(line["reply"])
        log.info("%s: %d of %d replies, with %d tokens", part, replies, len(lines), total)
