"""Which replica should get a prompt. It sees only names and integers, and needs no Ray."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Mapping

from stretto.cluster.prefixes import Chain

_MOST_KEYS = 2**16  # for each replica; some millions of tokens
_LEAST_SHARE = 0.1  # of a prompt; a common greeting should not draw all callers to one replica


class Policy:
    """It knows where prompts were sent, and takes for granted that they are still there."""

    def __init__(self, parallel: int) -> None:
        self._parallel = parallel
        self._sent: defaultdict[str, OrderedDict[int, None]] = defaultdict(OrderedDict)

    def ranked(self, chain: Chain, loads: Mapping[str, int]) -> list[str]:
        """The best first. A replica is overloaded if a request would wait more turns there."""

        def cost(name: str) -> tuple[int, ...]:
            turns = loads[name] // self._parallel
            return turns, -self._held(name, chain), loads[name], len(self._sent[name])

        return sorted(loads, key=cost)

    def note(self, name: str, chain: Chain) -> None:
        keys = self._sent[name]
        for key in reversed(chain):  # so that a prompt is forgotten from its end
            keys[key] = None
            keys.move_to_end(key)
        while len(keys) > _MOST_KEYS:
            keys.popitem(last=False)

    def keep_only(self, names: Iterable[str]) -> None:
        for gone in self._sent.keys() - names:
            del self._sent[gone]

    def _held(self, name: str, chain: Chain) -> int:
        keys = self._sent[name]
        length = max((length for key, length in chain.items() if key in keys), default=0)
        return length if length >= _LEAST_SHARE * max(chain.values(), default=0) else 0
