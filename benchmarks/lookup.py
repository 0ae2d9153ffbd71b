"""Times the lookup drafter without a model, and counts the tokens that it would gain.

    python benchmarks/lookup.py MODEL.gguf

The replies are known texts from Python's standard library, so only the tokenizer is used. Each
step is timed in several rounds and counts with its quickest, which leaves out a busy machine.
"""

import random
import re
import statistics
import sys
import sysconfig
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

from stretto.core.batch import Span
from stretto.core.drafting import DraftOptions, DraftSettings
from stretto.core.sampling import SamplingSettings
from stretto.draft.chances import Chances
from stretto.draft.drafter import Ask, Drafter, Reply
from stretto.draft.lookup.text import Text
from stretto.draft.tree import ROOT, Tree
from stretto.draft.weightless import weightless_drafters
from stretto.weights.model_file import ModelFile
from stretto.weights.tokenizer import Tokenizer

ROUNDS, REPLIES, DEPTH, FLOOR = 5, 10, 32, 0.06
SPAN = Span._make([None] * len(Span._fields))

Case = tuple[list[int], list[int]]  # a prompt and its reply


def workloads(tokenizer: Tokenizer, files: list[str]) -> dict[str, list[Case]]:
    rng, encode = random.Random(0), tokenizer.encode

    def renamed() -> Case:
        text = rng.choice(files)[8000:10_500]
        name = Counter(re.findall(r"\b[a-z_]{4,}\b", text)).most_common(1)[0][0]
        new = rng.choice([f"{name}_new", "widget", "the_other_thing"])
        return encode(f"{text}\nRename {name}.\n"), encode(re.sub(rf"\b{name}\b", new, text))

    def continued(text: str, at: int) -> Case:
        return (tokens := encode(text))[:at], tokens[at : at + 500]

    manual = [text for text in topics.values() if len(text) > 3000]
    makers = {
        "a name changed": renamed,
        "new code": lambda: continued(rng.choice(files)[:20_000], 3000),
        "a manual": lambda: continued(rng.choice(manual), 30),
        "no match": lambda: ([0], rng.sample(range(len(tokenizer)), 300)),
    }
    return {name: [make() for _ in range(REPLIES)] for name, make in makers.items()}


def steps(drafter: Drafter, cases: list[Case]) -> Iterator[tuple[int, float]]:
    """The size of each tree, and the microseconds that it took."""
    chances = Chances()
    for prompt, answer in cases:
        reply = reply_to(prompt)
        while rest := answer[len(reply.tokens) - len(prompt) :]:
            began = time.perf_counter()
            (tree,) = drafter.propose([Ask(reply, SPAN, DEPTH, chances.of, FLOOR)])
            yield len(tree), (time.perf_counter() - began) * 1e6
            chances.learn(tree, written := rest[: accepted(tree, rest) + 1])
            reply.tokens += written
        drafter.finish(reply)


def accepted(tree: Tree, tokens: list[int]) -> int:
    depths = {ROOT: 0}
    for index, (token, parent, _) in enumerate(tree):
        if parent in depths and tokens[depths[parent] : depths[parent] + 1] == [token]:
            depths[index] = depths[parent] + 1
    return max(depths.values())


def reply_to(prompt: list[int]) -> Reply:
    return Reply([*prompt], len(prompt), "", DraftOptions(), SamplingSettings(), list)


def main() -> None:
    tokenizer = Tokenizer(ModelFile.open(Path(sys.argv[1])))
    texts = (path.read_text() for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")))
    files = [text for text in texts if len(text) > 20_000]
    past = tokenizer.encode("".join(files[:30]))[:250_000]

    def lookup(history: list[int]) -> Drafter:
        drafters = weightless_drafters(DraftSettings(), tokenizer)
        drafter = next(each for each in drafters if each.name == "lookup")
        drafter.finish(reply_to(history))
        return drafter

    print(f"{'':16}{'history':>8}{'tokens/step':>13}{'guesses/step':>14}{'µs/step':>9}")
    for name, cases in workloads(tokenizer, files[30:]).items():
        for history in [], past:
            rounds = [list(steps(lookup(history), cases)) for _ in range(ROUNDS)]
            sizes, times = zip(*map(min, zip(*rounds, strict=True)), strict=True)
            gain = sum(len(answer) for _, answer in cases) / len(sizes)
            size, spent = statistics.mean(sizes), statistics.median(times)
            print(f"{name:16}{len(history):8}{gain:13.2f}{size:14.1f}{spent:9.0f}")

    def indexing() -> float:
        began = time.perf_counter()
        Text(past[:100_000])
        return time.perf_counter() - began

    print(f"indexing 100,000 tokens: {min(indexing() for _ in range(30)) * 1000:.1f} ms")


if __name__ == "__main__":
    main()
