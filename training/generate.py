"""The first stage: the model answers the prompts, in a Stretto server of its own."""

import itertools
import json
import logging
import re
import shutil
import subprocess
import threading
import time
import urllib.request
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import transformers

from prompts import Messages

log = logging.getLogger(__name__)

_PARALLEL = 32
_TEMPERATURE = 0.7  # greedy text of a small model loops, and then teaches little
_OWN_PROGRAM = Path(__file__).parents[1] / ".venv" / "bin" / "stretto"
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def generate(
    model: str,
    prompts: tuple[list[Messages], list[Messages]],
    work: Path,
    *,
    length: int,
    threads: int,
    deadline: float,
) -> None:
    tokenizer, (training, held_out) = transformers.AutoTokenizer.from_pretrained(model), prompts

    def bodies(asked: Iterable[Messages], temperature: float) -> Iterator[dict[str, object]]:
        for seed, messages in enumerate(asked):
            prompt = tokenizer.apply_chat_template(
                messages, add_generation_prompt=True, return_dict=False
            )
            yield {"prompt": prompt, "n_predict": length, "temperature": temperature, "seed": seed}

    endless = itertools.cycle(training)
    in_time = itertools.takewhile(lambda _: time.monotonic() < deadline, endless)
    asked = itertools.chain(itertools.islice(endless, _PARALLEL), in_time)
    with _serving(model, threads, work / "server.log") as url:
        _answer(url, bodies(held_out, 0), work / "held_out.jsonl")
        _answer(url, bodies(asked, _TEMPERATURE), work / "training.jsonl")


def _answer(url: str, bodies: Iterator[dict[str, object]], path: Path) -> None:
    lock, lengths = threading.Lock(), list[int]()

    def take() -> dict[str, object] | None:
        with lock:
            return next(bodies, None)

    def ask(_: int) -> None:
        while body := take():
            data = json.dumps(body | {"return_tokens": True}).encode()
            with _DIRECT.open(f"{url}/completion", data) as response:
                reply = json.load(response)["tokens"]
            with lock:
                print(json.dumps({"prompt": body["prompt"], "reply": reply}), file=file)
                lengths.append(len(reply))

    with path.open("w", buffering=1) as file, ThreadPoolExecutor(_PARALLEL) as pool:
        list(pool.map(ask, range(_PARALLEL)))
    log.info("%s: %d replies of %d tokens in all", path.stem, len(lengths), sum(lengths))


@contextmanager
def _serving(model: str, threads: int, output: Path) -> Iterator[str]:
    if not (program := shutil.which("stretto") or shutil.which(_OWN_PROGRAM)):
        raise SystemExit("stretto is not on the PATH; install it, or run `make test` here")
    flags = ["-m" if Path(model).exists() else "-hf", model, "-np", str(_PARALLEL)]
    flags += ["--host", "127.0.0.1", "--port", "0", "--cache-disk", "0", "--cache-ram", "2048"]
    flags += ["-t", str(threads)] if threads else []
    with (
        output.open("w") as file,
        subprocess.Popen([program, "serve", *flags], stderr=file) as server,
    ):
        try:
            while not (found := re.search(r"listening on (\S+)\n", output.read_text())):
                if server.poll() is not None:
                    raise SystemExit(output.read_text().strip())
                time.sleep(0.2)
            yield found[1]
        finally:
            server.terminate()
