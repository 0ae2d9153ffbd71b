"""The first stage: the model answers the prompts. It needs Stretto, and not PyTorch."""

import itertools
import json
import logging
import time
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from prompts import Messages
from stretto import LLM, Reply

log = logging.getLogger(__name__)

_PARALLEL = 32
_TEMPERATURE = 0.7  # greedy text of a small model loops, and then teaches little


def generate(
    model: str,
    prompts: tuple[list[Messages], list[Messages]],
    work: Path,
    *,
    length: int,
    threads: int,
    deadline: float,
) -> None:
    training, held_out = prompts
    with LLM(model, parallel=_PARALLEL, threads=threads, cache_disk=0) as llm:

        def answer(name: str, asked: Iterable[Messages], temperature: float) -> None:
            waiting: deque[tuple[Messages, Reply]] = deque()
            replies = tokens = 0
            with (work / f"{name}.jsonl").open("w", buffering=1) as file:
                requests = (
                    (each, llm.chat(each, max_tokens=length, temperature=temperature, seed=seed))
                    for seed, each in enumerate(asked)
                )
                # Replies are collected in order, so some spare ones keep the batch full.
                waiting.extend(itertools.islice(requests, _PARALLEL * 5 // 4))
                while waiting:
                    messages, reply = waiting.popleft()
                    line = {"messages": messages, "prompt": reply.prompt_tokens}
                    print(json.dumps(line | {"reply": reply.tokens}), file=file)
                    replies, tokens = replies + 1, tokens + len(reply.tokens)
                    waiting.extend(itertools.islice(requests, 1))
            log.info("%s: %d replies of %d tokens in all", name, replies, tokens)

        answer("held_out", held_out, 0)
        first, more = (
            training[:_PARALLEL],
            itertools.cycle(training[_PARALLEL:] + training[:_PARALLEL]),
        )
        in_time = itertools.takewhile(lambda _: time.monotonic() < deadline, more)
        answer("training", itertools.chain(first, in_time), _TEMPERATURE)
