"""Races transcriptions of one file, in alternating rounds. Loading a model is not counted.

    python benchmarks/transcription.py AUDIO --whisper-cpp "whisper-server -m ggml-base.bin" \\
        --faster-whisper PYTHON CTRANSLATE2_FOLDER
    python benchmarks/transcription.py AUDIO --at-once 3

All decode greedily, in English, with time stamps, and without the text of earlier windows.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from race import Server

Result = tuple[float, str]  # seconds, and the text

_FASTER_WHISPER = """
import json, sys, time
from faster_whisper import WhisperModel
folder, audio, threads = sys.argv[1:]
model = WhisperModel(folder, "cpu", compute_type="int8", cpu_threads=int(threads))
start = time.perf_counter()
options = {"beam_size": 1, "temperature": 0, "condition_on_previous_text": False}
text = "".join(segment.text for segment in model.transcribe(audio, "en", **options)[0])
print(json.dumps([time.perf_counter() - start, text]))
"""


@contextmanager
def started(command: str, *flags: str) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as cache:
        (server := Server(command, list(flags), cache)).start()
        try:
            yield server
        finally:
            server.stop()


def upload(server: Server, route: str, audio: Path, key: str = "none", **fields: str) -> Result:
    start, headers = time.perf_counter(), {"authorization": f"Bearer {key}"}
    reply = server.http.post(
        route, files={"file": audio.read_bytes()}, data={"language": "en"} | fields, headers=headers
    )
    return time.perf_counter() - start, reply.raise_for_status().json()["text"]


def stretto(given: argparse.Namespace, count: int = 1, threads: int = 1) -> Result:
    """Each copy has a key of its own, so that none gains from another's cache."""
    keys = [f"key{number}" for number in range(count)]
    with started(given.server, "-t", given.threads, "--api-key", ",".join(keys)) as server:
        route, start = "/v1/audio/transcriptions", time.perf_counter()
        send = partial(upload, server, route, given.audio, response_format="verbose_json")
        with ThreadPoolExecutor(threads) as pool:
            [text] = {text for _, text in pool.map(send, keys)}
        return time.perf_counter() - start, text


def whisper_cpp(command: str, given: argparse.Namespace) -> Result:
    with started(command, "-t", given.threads, "-bs", "1", "-bo", "1", "-mc", "0") as server:
        return upload(server, "/inference", given.audio, temperature_inc="0")


def faster_whisper(given: argparse.Namespace) -> Result:
    python, folder = given.faster_whisper
    command = [python, "-c", _FASTER_WHISPER, folder, given.audio, given.threads]
    return tuple(json.loads(subprocess.check_output(command)))


def rivals(given: argparse.Namespace) -> dict[str, Callable[[], Result]]:
    if count := given.at_once:
        return {
            "at once": partial(stretto, given, count, count),
            "one after another": partial(stretto, given, count),
        }
    found = {"stretto": partial(stretto, given)}
    for number, command in enumerate(given.whisper_cpp, 1):
        found[f"whisper-cpp-{number}"] = partial(whisper_cpp, command, given)
    if given.faster_whisper:
        found["faster-whisper"] = partial(faster_whisper, given)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("audio", type=Path)
    parser.add_argument("--server", default="stretto serve -hf openai/whisper-base")
    parser.add_argument("--whisper-cpp", action="append", default=[], metavar="COMMAND")
    parser.add_argument("--faster-whisper", nargs=2, metavar=("PYTHON", "FOLDER"))
    parser.add_argument("--at-once", type=int, default=0, metavar="FILES")
    parser.add_argument("--threads", default="2")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for word_errors.py")
    runners = rivals(given := parser.parse_args())
    times: dict[str, list[float]] = {name: [] for name in runners}
    for number in range(given.rounds):
        for name in reversed(runners) if number % 2 else runners:
            seconds, text = runners[name]()
            times[name].append(seconds)
            print(f"{name}: {seconds:.2f} s, {len(text.split())} words", flush=True)
            if given.keep:
                (given.keep / f"{name}.json").write_text(json.dumps({"text": text}))
    first = next(iter(times.values()))
    for name, own in times.items():
        ratio = statistics.median(theirs / ours for theirs, ours in zip(own, first, strict=True))
        print(f"{name}: median {statistics.median(own):.2f} s, {ratio:.2f} times the first")


if __name__ == "__main__":
    main()
