"""The share of prompt tokens that come from the cache in race.py's `agents`: a server, a cluster.

The disk tier is off, since replicas on one machine would find each other's prompts there.
"""

import argparse
import random
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

from race import Json, Server, agents

REPLICA = "stretto-replica"


class CountingServer(Server):
    def start(self) -> None:
        super().start()
        self.replies: list[tuple[str, Json]] = []
        self.turns = cycle([{}])  # the headers of each call

    def chat(self, messages: list[Json], count: int, temperature: float = 0) -> tuple[str, int]:
        body = {"messages": messages, "max_tokens": count, "temperature": temperature}
        response = self.http.post("/v1/chat/completions", json=body, headers=next(self.turns))
        reply = response.raise_for_status().json()
        self.replies.append((response.headers.get(REPLICA, ""), reply["usage"]))
        return reply["choices"][0]["message"]["content"], reply["usage"]["completion_tokens"]

    def measure(self, title: str, seeds: list[str]) -> float:
        """One team of agents for each seed, all at once."""
        self.replies.clear()
        with ThreadPoolExecutor(len(seeds)) as pool:
            list(pool.map(lambda seed: agents(self, random.Random(seed)), seeds))
        read = sum(usage["prompt_tokens"] for _, usage in self.replies)
        cached = sum(usage["prompt_tokens_details"]["cached_tokens"] for _, usage in self.replies)
        calls = " + ".join(map(str, Counter(name for name, _ in self.replies).values()))
        print(f"{title:32}{cached:7} of {read:6} tokens, {cached / read:6.1%}; calls: {calls}")
        return cached / read


def run(
    command: str, title: str, args: argparse.Namespace, *, in_turn: bool = False
) -> list[float]:
    flags = ["-m", args.model, "-t", "1", "-c", "8192", "--cache-disk", "0"]
    with tempfile.TemporaryDirectory() as cache:
        server = CountingServer(f"{sys.executable} -m stretto {command}", flags, cache)
        server.start()
        try:
            if in_turn:
                names = server.http.get("/replicas").json()
                server.turns = cycle([{REPLICA: replica["id"]} for replica in names])
            teams = [f"{args.seed} team {number}" for number in range(args.teams)]
            return [
                server.measure(f"{title}, one team", [args.seed]),
                server.measure(f"{title}, {args.teams} teams", teams),
            ]
        finally:
            server.stop()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--replicas", type=int, default=2)
    parser.add_argument("--teams", type=int, default=3, help="that work at once, in a second run")
    parser.add_argument("--seed", default="0", help="chooses the texts")
    args = parser.parse_args()

    cluster = f"cluster --replicas {args.replicas}"
    alone, together = run("serve", "one server", args), run(cluster, "cluster", args)
    run(cluster, "replicas in turn", args, in_turn=True)
    ratios = (f"{ours / theirs:.3f}" for ours, theirs in zip(together, alone, strict=True))
    print("cluster / one server:", " and ".join(ratios))


if __name__ == "__main__":
    main()
