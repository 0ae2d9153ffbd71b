"""Measures live transcription through OpenAI's client, on recordings of a sentence or so each.

    python benchmarks/live.py delay tests/fixtures/sentences/*.opus
    python benchmarks/live.py memory tests/fixtures/sentences/*.opus --minutes 60 --manual

`delay` sends at the pace of a microphone, and times the final text from a recording's last
sample, so trim the silence at their ends. `memory` sends as fast as the server takes it.
"""

import argparse
import base64
import itertools
import queue
import statistics
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import openai
import psutil
from race import Server

from stretto.media.audio.decoding import Resampler, Sound
from stretto.media.audio.spectrogram import RATE, Samples

WIRE_RATE = 24_000
NOISE = np.random.default_rng(0)


def load(path: Path) -> Samples:
    with path.open("rb") as file, Sound(file, 600) as sound:
        return Resampler(RATE, WIRE_RATE).feed(np.concatenate(list(sound)))


def quiet(seconds: float) -> Samples:
    return np.zeros(int(seconds * WIRE_RATE), np.float32)


class Session:
    def __init__(self, connection: Any) -> None:
        self.connection, self._clock = connection, time.perf_counter()
        self.events: queue.SimpleQueue[tuple[float, Any]] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, sound: Samples) -> None:
        """With a faint hiss, so that no cache has heard it before."""
        noisy = (sound + NOISE.normal(0, 0.001, len(sound))).clip(-1, 1)
        audio = base64.b64encode((noisy * 32767).astype("<i2").tobytes()).decode()
        self.connection.input_audio_buffer.append(audio=audio)

    def play(self, sound: Samples) -> float:
        """In pieces of 20 ms, each once it has been spoken. Returns the time of the last."""
        for piece in np.array_split(sound, len(sound) * 50 // WIRE_RATE):
            self._clock += len(piece) / WIRE_RATE
            time.sleep(max(self._clock - time.perf_counter(), 0))
            self.send(piece)
        return self._clock

    def taken(self) -> list[tuple[float, Any]]:
        return [self.events.get() for _ in range(self.events.qsize())]

    def update(self, **given: Any) -> None:
        """Also waits until the server has taken all that went before."""
        self.connection.session.update(session={"type": "transcription", "audio": {"input": given}})
        while (event := self.events.get()[1]).type != "session.updated":
            if getattr(event, "error", None):
                raise SystemExit(event.error.message)

    def _listen(self) -> None:
        for event in self.connection:
            self.events.put((time.perf_counter(), event))


@contextmanager
def session(server: Server) -> Iterator[Session]:
    client = openai.OpenAI(base_url=f"{server.http.base_url}/v1", api_key="none")
    options: Any = {"proxy": None, "ping_timeout": None}
    with client.realtime.connect(model="any", websocket_connection_options=options) as connection:
        yield Session(connection)


def delay(live: Session, clips: list[Samples], rounds: int) -> None:
    delays = []
    live.play(quiet(1))
    for clip in clips * rounds:
        start, end, events = live.play(quiet(0.2)), live.play(clip), []

        def times(kind: str, events: list[tuple[float, Any]] = events) -> list[float]:
            return [at for at, event in events if event.type.endswith(kind)]

        live.play(quiet(1))
        events += live.taken()
        while len(times("completed")) < max(len(times("speech_started")), 1):
            if live.play(quiet(0.1)) > end + 60:
                raise SystemExit(f"no final text came: {events[-1:]}")
            events += live.taken()
        delays.append(times("completed")[-1] - end)
        text = " | ".join(e.transcript for _, e in events if e.type.endswith("completed"))
        first = min(times("delta"), default=float("nan")) - start
        print(
            f"{end - start:4.1f} s: first text at {first:.2f} s, final {delays[-1]:.2f} s: {text}"
        )
    print(f"final text: median {statistics.median(delays):.2f} s, worst {max(delays):.2f} s")


def memory(live: Session, clips: list[Samples], minutes: int, process: psutil.Process) -> None:
    sounds, sent = itertools.cycle(part for clip in clips for part in (clip, quiet(1))), 0
    started = time.perf_counter()
    for minute in range(1, minutes + 1):
        while sent < minute * 60 * WIRE_RATE:
            live.send(sound := next(sounds))
            sent += len(sound)
        live.update()
        size, threads = process.memory_info().rss >> 20, process.num_threads()
        print(
            f"{minute} min in {time.perf_counter() - started:.0f} s: {size} MiB, {threads} threads"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["delay", "memory"])
    parser.add_argument("recordings", type=Path, nargs="+")
    parser.add_argument("--server", default="stretto serve -hf openai/whisper-base")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--minutes", type=int, default=20)
    parser.add_argument("--manual", action="store_true", help="one endless turn, for `memory`")
    given = parser.parse_args()
    clips = [load(path) for path in given.recordings]
    with tempfile.TemporaryDirectory() as cache:
        (server := Server(given.server, ["-t", str(given.threads)], cache)).start()
        try:
            with session(server) as live:
                if given.measure == "delay":
                    delay(live, clips, given.rounds)
                else:
                    live.update(**{"turn_detection": None} if given.manual else {})
                    memory(live, clips, given.minutes, psutil.Process(server.process.pid))
        finally:
            server.stop()


if __name__ == "__main__":
    main()
