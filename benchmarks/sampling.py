"""Times the sampler chain on a large vocabulary, and what a JSON schema costs a real model."""

import argparse
import queue
import random
import statistics
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import gguf
import numpy as np

from stretto.backends.cpu.backend import CpuBackend
from stretto.chat.options import Options
from stretto.chat.service import Service
from stretto.core.batch import Batch, Span, Traits
from stretto.core.sampling import SamplingSettings
from stretto.core.settings import EngineSettings
from stretto.engine.messages import Failed, Request, Token, Usage
from stretto.engine.picker import Picker
from stretto.weights.model_file import ModelFile

VOCABULARY, ROWS, STEPS = 150_000, 16, 500
CHAINS = {
    "default": SamplingSettings(),
    "repeat penalty": SamplingSettings(repeat_penalty=1.1),
    "DRY and XTC": SamplingSettings(dry_multiplier=0.8, xtc_probability=0.5),
    "no top-k": SamplingSettings(top_k=0),
}
PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "age": {"type": "integer"},
        "role": {"enum": ["keeper", "sailor", "cook"]},
        "story": {"type": "string"},
    },
    "required": ["name", "age", "role", "story"],
}
SCHEMA = {"type": "array", "items": PERSON, "minItems": 8}
PROMPT = "The people of the lighthouse, as JSON, each with a name, an age, a role and a story:\n"


def table_backends(folder: Path) -> tuple[CpuBackend, CpuBackend]:
    """A network that only looks its logits up, and one that does so but samples from 16 others."""
    rows = np.random.default_rng(0).normal(0, 3, (ROWS, VOCABULARY)).astype(np.float32)
    writer = gguf.GGUFWriter(folder / "rows.gguf", "llama")
    writer.add_tensor("wide", rows)
    writer.add_tensor("narrow", rows[:, :16].copy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    tables = ModelFile.open(folder / "rows.gguf").tensors

    def backend(*names: str) -> CpuBackend:
        network = SimpleNamespace(forward=lambda ops: [ops.embed(tables[n]) for n in names][-1])
        return CpuBackend(network, EngineSettings(threads=1))

    return backend("wide"), backend("wide", "narrow")


def chain_seconds(backend: CpuBackend, idle: CpuBackend, sampling: SamplingSettings) -> float:
    """A step and the choice of its token, less a step that has next to nothing to choose from."""
    tokenizer = SimpleNamespace(end_tokens=frozenset(), piece=lambda token: b"%d" % token)
    history, times = list(range(100)), []
    picker = Picker(Request(list(history), sampling), tokenizer)
    for step in range(STEPS):
        span = Span([step % ROWS], len(history) - 1, [], 1)
        drawing = Batch([span._replace(traits=Traits(draw=picker.draw))])
        began = time.perf_counter()
        idle.run(Batch([span]))
        between = time.perf_counter()
        (candidates,) = backend.run(drawing)
        history.append(picker.pick(candidates, lambda: backend.logits(0), history).token)
        times.append((time.perf_counter() - between) - (between - began))
    return statistics.median(times)


def usage_of(service: Service, request: Request) -> Usage:
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    service.engine.submit(request, inbox.put)
    while isinstance(event := inbox.get(), Token):
        pass
    if isinstance(event, Failed):
        raise event.error
    return event.usage


def widened(path: Path, folder: Path) -> Path:
    """The model with VOCABULARY tokens. Each new one joins two of its own, and has no weights."""
    reader, draw = gguf.GGUFReader(path), random.Random(0)
    metadata = {k: f for k, f in reader.fields.items() if not k.startswith("GGUF.")}
    architecture = metadata.pop("general.architecture").contents()
    own, types = (metadata[f"tokenizer.ggml.{key}"].contents() for key in ("tokens", "token_type"))
    common = [text for text, kind in zip(own, types, strict=True) if kind == 1][:8000]
    tokens = dict.fromkeys(own)
    while len(tokens) < VOCABULARY:
        tokens[draw.choice(common) + draw.choice(common)] = None
    added = len(tokens) - len(own)
    changed = {
        "tokenizer.ggml.tokens": list(tokens),
        "tokenizer.ggml.token_type": types + [1] * added,
        f"{architecture}.vocab_size": len(tokens),
    }
    writer = gguf.GGUFWriter(folder / "wide.gguf", architecture)
    for key, field in metadata.items():
        writer.add_key_value(key, changed.get(key, field.contents()), field.types[0])
    for tensor in reader.tensors:
        is_table = tensor.name in ("token_embd.weight", "output.weight")
        data = np.pad(tensor.data, ((0, added), (0, 0))) if is_table else tensor.data
        writer.add_tensor(tensor.name, data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return folder / "wide.gguf"


def compare_decoding(service: Service, tokens: int, rounds: int) -> None:
    """A busy machine blurs the clock, so the CPU time of choosing tokens is reported too."""
    prompt, pick, picking = service.prompts.from_raw(PROMPT), Picker.pick, []

    def timed_pick(*arguments: Any) -> Any:
        began = time.thread_time()
        picked = pick(*arguments)
        picking.append(time.thread_time() - began)
        return picked

    def per_token(seed: int, **options: Any) -> tuple[float, float]:
        given = Options.parse({"n_predict": tokens, "seed": seed, "ignore_eos": True} | options)
        picking.clear()
        with mock.patch.object(Picker, "pick", timed_pick):
            usage = usage_of(service, service.request(prompt, given))
        return usage.reply_seconds / (usage.reply_tokens - 1), statistics.mean(picking)

    per_token(0, json_schema=SCHEMA)
    runs = np.array([(per_token(n), per_token(n, json_schema=SCHEMA)) for n in range(rounds)])
    steps, picks = runs[..., 0] * 1000, runs[..., 1] * 1000
    (free, bound), changes = np.median(steps, axis=0), steps[:, 1] / steps[:, 0] - 1
    print(f"decoding, {len(service.model.tokenizer):,} tokens in the vocabulary")
    print(f"  free {free:.2f} ms a token, under a schema {bound:.2f} ms")
    spread = f"{changes.min():+.1%} to {changes.max():+.1%}"
    print(f"  slowdown {np.median(changes):+.1%} (median of {rounds} pairs, {spread})")
    added = np.mean(picks[:, 1] - picks[:, 0])
    print(f"  the schema adds {added:.3f} ms of CPU time a token, {added / free:.1%} of a step")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", type=Path, help="a GGUF file, for the schema")
    parser.add_argument("-t", "--threads", type=int, default=0)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--widen", action="store_true", help=f"to {VOCABULARY:,} tokens")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        backend, idle = table_backends(Path(folder))
        print(f"the chain, {VOCABULARY:,} tokens in the vocabulary, {backend.name}")
        for name, sampling in CHAINS.items():
            print(f"  {name:15} {chain_seconds(backend, idle, sampling) * 1000:.3f} ms a token")
        if arguments.model:
            path = widened(arguments.model, Path(folder)) if arguments.widen else arguments.model
            service = Service.load(path, EngineSettings(context=1024, threads=arguments.threads))
            compare_decoding(service, arguments.tokens, arguments.rounds)
            service.close()


if __name__ == "__main__":
    main()
