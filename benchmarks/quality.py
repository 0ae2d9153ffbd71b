"""What context paging and prompt compression cost in quality, beside cruder ways to save.

    python benchmarks/quality.py MODEL.gguf --scorer SMALL.gguf --tokens 8000 full qk ends

Facts are hidden in Python's reference manual. The model answers freely and greedily, and a fact
counts as found if the reply has its key word. Perplexity is that of the text's last 512 tokens.
"""

import argparse
import math
import queue
import random
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, NamedTuple

from stretto.chat.conversation import Conversation
from stretto.chat.options import Options
from stretto.chat.service import Service
from stretto.core.settings import EngineSettings
from stretto.engine.messages import Failed, Finished, PromptScores, Request, Token

MODES = "full", "qk", "drafter", "lru", "compression", "ends"
SCORED_TOKENS = 512


class Fact(NamedTuple):
    statement: str
    question: str
    reworded: str
    keys: str  # of which a document takes one


# fmt: off
FACTS = [
    Fact("The access code for the laboratory is {}.", "What is the access code for the laboratory?",
         "Which number gets a person into the lab?", "4827 9153 6094"),
    Fact("Captain Reyes named her ship the {}.", "What did Captain Reyes name her ship?",
         "What is Reyes's vessel called?", "Albatross Meridian Halcyon"),
    Fact("The annual conference will be held in {}.", "Where will the annual conference be held?",
         "Which city hosts this year's convention?", "Tallinn Nairobi Montevideo"),
    Fact("Grandmother's secret ingredient is {}.", "What is grandmother's secret ingredient?",
         "What does grandma add to her cooking that nobody knows of?", "saffron nutmeg tamarind"),
    Fact("The bridge over the river was built in {}.",
         "When was the bridge over the river built?",
         "In which year did they construct the crossing?", "1874 1926 1789"),
    Fact("Henrik plays the {} in the town orchestra.",
         "What does Henrik play in the town orchestra?", "Which instrument is Henrik's?",
         "bassoon trombone viola"),
    Fact("The spare key is hidden under the {}.", "Where is the spare key hidden?",
         "Where should I look if I am locked out?", "birdbath wheelbarrow anvil"),
    Fact("Doctor Amani is allergic to {}.", "What is Doctor Amani allergic to?",
         "Which food must Amani avoid?", "hazelnuts mangoes celery"),
]
# fmt: on


class Case(NamedTuple):
    task: str
    text: str
    question: str
    keys: list[str]


class Chat(Options, Conversation):
    pass


def filler(service: Service, tokens: int, seed: int) -> str:
    names = sorted(topics)
    random.Random(seed).shuffle(names)
    paragraphs = (" ".join(part.split()) for name in names for part in topics[name].split("\n\n"))
    prose = [each for each in dict.fromkeys(paragraphs) if re.fullmatch(r"[A-Z].{80,}\.", each)]
    tokenizer = service.model.tokenizer
    return tokenizer.decode(tokenizer.encode("\n\n".join(prose))[:tokens]).rpartition("\n\n")[0]


def hidden(text: str, statements: dict[float, str]) -> str:
    """Each goes after the first sentence that ends at its depth."""
    for depth in sorted(statements, reverse=True):
        at = re.compile(r"\.(?=\s)").search(text, int(depth * len(text)))
        assert at
        text = f"{text[: at.end()]} {statements[depth]}{text[at.end() :]}"
    return text


def cases(service: Service, tokens: int, documents: int) -> Iterator[Case]:
    rng = random.Random(0)
    for seed, depths in enumerate([*([depth] for depth in (0.15, 0.5, 0.8)), *[None] * documents]):
        depths = depths or [(index + rng.random()) / 8.5 for index in range(len(FACTS))]
        facts = [(fact, rng.choice(fact.keys.split())) for fact in rng.sample(FACTS, len(depths))]
        statements = (fact.statement.format(key) for fact, key in facts)
        text = hidden(filler(service, tokens, seed), dict(zip(depths, statements, strict=True)))
        for fact, key in facts:
            yield Case("one" if len(facts) == 1 else "several", text, fact.question, [key])
            yield Case("reworded", text, fact.reworded, [key])
        for (first, key), (second, other) in zip(facts[:2], facts[4:], strict=False):
            yield Case("two at once", text, f"{first.question} {second.question}", [key, other])


def ends_of(tokens: list[int], kept: int) -> list[int]:
    return tokens[: kept // 2] + tokens[-(kept // 2) :] if kept else tokens


def events(service: Service, request: Request) -> Iterator[Any]:
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    service.engine.submit(request, inbox.put)
    while not isinstance(event := inbox.get(), Finished):
        if isinstance(event, Failed):
            raise event.error
        yield event


def answer(service: Service, case: Case, kept: int) -> str:
    tokenizer = service.model.tokenizer
    text = tokenizer.decode(ends_of(tokenizer.encode(case.text), kept))
    message = {"role": "user", "content": f"{text}\n\nAnswer from the text above. {case.question}"}
    chat = Chat.parse({"messages": [message], "temperature": 0, "max_tokens": 32 * len(case.keys)})
    request = service.request(service.chat.turn(chat).tokens, chat)
    return "".join(event.text for event in events(service, request) if isinstance(event, Token))


def perplexity(service: Service, tokens: int, kept: int) -> float:
    tokenizer, options = service.model.tokenizer, Options.parse({"max_tokens": 0})
    text = tokenizer.with_bos(tokenizer.encode(filler(service, tokens, seed=-1)))
    request = service.request(ends_of(text[:-SCORED_TOKENS], kept), options)
    if compressor := service.engine.compressor:  # a prompt that is scored would be read whole
        compressing = compressor.carry_out(request)
        try:
            while True:
                next(compressing)
        except StopIteration as end:
            request = end.value
    request = service.request(request.prompt + text[-SCORED_TOKENS:], options)
    (found,) = events(service, replace(request, scores_prompt=True))
    assert isinstance(found, PromptScores)
    return math.exp(-sum(score for score, _ in found.scores[-SCORED_TOKENS:]) / SCORED_TOKENS)


def settings_for(mode: str, given: argparse.Namespace) -> EngineSettings:
    settings = EngineSettings(context=given.tokens + 384, cache_disk=0)
    if mode in ("drafter", "compression"):
        settings = replace(settings, prefill_drafter=given.scorer)
    if mode == "compression":
        return replace(settings, prefill_compression="always", prefill_keep_ratio=given.keep_ratio)
    is_paged = mode not in ("full", "ends")
    return replace(settings, kvflash=given.kvflash, kvflash_policy=mode) if is_paged else settings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("modes", nargs="+", choices=MODES, help="`ends` keeps the head and tail")
    parser.add_argument("--tokens", type=int, default=7800, help="of each document")
    parser.add_argument("--documents", type=int, default=2, help="with eight facts each")
    parser.add_argument("--kvflash", type=int, default=1024)
    parser.add_argument("--keep-ratio", type=float, default=EngineSettings.prefill_keep_ratio)
    parser.add_argument("--ends", type=int, default=1024, help="the tokens that that mode keeps")
    parser.add_argument("--scorer", default="")
    parser.add_argument("--verbose", action="store_true", help="print each reply")
    given = parser.parse_args()
    for mode in given.modes:
        kept, found = given.ends * (mode == "ends"), defaultdict[str, list[bool]](list)
        with closing(Service.load(given.model, settings_for(mode, given))) as service:
            for case in cases(service, given.tokens, given.documents):
                reply = answer(service, case, kept)
                found[case.task] += (hits := [key.lower() in reply.lower() for key in case.keys])
                if given.verbose:
                    print(" ", hits, case.question, case.keys, repr(reply), flush=True)
            measured = perplexity(service, given.tokens, kept)
        found["all"] = [hit for hits in found.values() for hit in hits]
        counts = (f"{task} {sum(hits)}/{len(hits)}" for task, hits in found.items())
        print(f"{mode}: {', '.join(counts)}; perplexity {measured:.2f}", flush=True)


if __name__ == "__main__":
    main()
