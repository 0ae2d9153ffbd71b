"""Times speech through the `openai` client: to the first audio, and against the sound's length.

python benchmarks/speech.py -hf rhasspy/piper-voices:en_US-ljspeech-medium

Flags that it does not know go to the server. A real-time factor below 1 is faster than playing.
A stall is how long a player that starts at the first audio would later have to wait.
"""

import argparse
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import openai
from race import Server

BYTES_A_SECOND = 48_000  # of pcm
TEXTS = {
    "short": "Your train leaves at half past nine.",
    "long sentence": (
        "When the ferry finally reached the island after a whole night of wind and rain the "
        "passengers found that the harbour was empty, that the only inn had closed for the winter, "
        "and that nobody could tell them when the next boat would come to take them home."
    ),
    "paragraph": (
        "Thank you for waiting. I have looked at the three offers that you sent on Monday. The "
        "first is the cheapest, but it leaves out delivery and setting up. The second costs a "
        "little more and includes both. The third would arrive too late to be of any use. So I "
        "suggest that we take the second one. Shall I write to them today?"
    ),
}


class Timing(NamedTuple):
    first: float
    factor: float
    stall: float


def timed(client: openai.OpenAI, kind: Any, text: str) -> Timing:
    """Only for pcm do the last two figures hold."""
    start, first, seconds, stall = time.perf_counter(), 0.0, 0.0, 0.0
    with client.audio.speech.with_streaming_response.create(
        model="tts-1", voice="alloy", input=text, response_format=kind
    ) as reply:
        for data in reply.iter_bytes():
            now = time.perf_counter() - start
            first = first or now
            stall = max(stall, now - first - seconds)
            seconds += len(data) / BYTES_A_SECOND
    return Timing(first, (time.perf_counter() - start) / seconds, stall)


def report(name: str, timings: list[Timing], *, whole: bool = True) -> None:
    firsts, factors, stalls = zip(*timings, strict=True)
    rest = f", real-time factor {statistics.median(factors):.3f}, stall {max(stalls):.2f} s"
    first = f"first audio {statistics.median(firsts):.2f} s (at worst {max(firsts):.2f})"
    print(f"{name:<24}{first}{rest * whole}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False, add_help=False)
    parser.add_argument("--help", action="help")  # -h would take the server's -hf
    parser.add_argument("--server", default="stretto serve")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--callers", type=int, default=3)
    given, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(given.callers) as pool:
        (server := Server(given.server, flags, cache)).start()
        try:
            direct = openai.DefaultHttpxClient(trust_env=False)
            url = f"{server.http.base_url}/v1"
            time_one = partial(timed, openai.OpenAI(base_url=url, api_key="-", http_client=direct))
            time_one("pcm", "Hello.")  # the client imports its own parts on first use
            for name, text in TEXTS.items():
                report(name, [time_one("pcm", text) for _ in range(given.rounds)])
            for kind in "mp3", "opus":
                timings = [time_one(kind, TEXTS["long sentence"]) for _ in range(given.rounds)]
                report(f"long sentence, {kind}", timings, whole=False)
            paragraphs = [TEXTS["paragraph"]] * given.callers
            report(f"{given.callers} at once", list(pool.map(partial(time_one, "pcm"), paragraphs)))
        finally:
            server.stop()


if __name__ == "__main__":
    main()
