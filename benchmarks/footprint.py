"""What a server costs: time to its first token, memory, and CPU while idle. Linux only."""

import argparse
import random
import re
import statistics
import tempfile
import time
from pathlib import Path

import psutil
from race import Server, tokens

from stretto.core.batch import pages_for
from stretto.core.settings import EngineSettings
from stretto.engine.model import load_model

PROMPT, REPLY, IDLE_SECONDS = 2048, 32, 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--server", default="stretto serve")
    parser.add_argument("--launches", type=int, default=7)
    args = parser.parse_args()
    page_bytes = load_model(args.model, EngineSettings()).layout.page_bytes  # warms the file too

    with tempfile.TemporaryDirectory() as cache:
        server, launches = Server(args.server, ["-m", str(args.model)], cache), []
        for _ in range(args.launches):
            start = time.perf_counter()
            server.start()
            server.complete([1000], 1)
            launches.append(time.perf_counter() - start)
            server.stop()
        print(f"first token: {statistics.median(launches):.2f} s, at worst {max(launches):.2f}")

        server.start()
        server.complete(tokens(server, random.Random(0), PROMPT), REPLY)
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        peak = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024
        file, pages = args.model.stat().st_size, pages_for(PROMPT + REPLY) * page_bytes
        print(
            f"peak memory: {peak / 1e6:.0f} MB = file {file / 1e6:.0f} + pages {pages / 1e6:.0f}"
            f" + {(peak - file - pages) / 1e6:.0f}"
        )

        time.sleep(IDLE_SECONDS)  # for the prompt to reach the disk
        process = psutil.Process(server.process.pid)
        before = sum(process.cpu_times()[:2])
        time.sleep(IDLE_SECONDS)
        print(f"idle: {(sum(process.cpu_times()[:2]) - before) / IDLE_SECONDS:.1%} of a core")
        server.stop()


if __name__ == "__main__":
    main()
