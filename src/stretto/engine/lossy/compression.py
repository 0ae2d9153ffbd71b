"""Prompt compression: plans what may be dropped, has it scored, and rewrites the request."""

import hashlib
import threading
import time
from collections import OrderedDict
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, compress, islice

import numpy as np

from stretto.engine.lossy.chunks import anchored, chunks_of
from stretto.engine.lossy.scorer import Scorer
from stretto.engine.messages import Compression, Outline, Request
from stretto.engine.model import Model

_EDGE_CHUNKS = 2  # stay at the head and at the tail
_REMEMBERED = 1024  # prompts


class Compressor:
    def __init__(self, model: Model, scorer: Scorer) -> None:
        self._model, self._scorer, self._earlier = model, scorer, _Earlier()
        is_automatic = model.settings.prefill_compression == "auto"
        self._threshold = model.settings.prefill_threshold if is_automatic else 0

    def plan(self, request: Request) -> Compression:
        """Any thread may call it. What an earlier prompt began with is dropped as it was then."""
        settled, dropped = self._earlier.find(request) if request.cache_prompt else (0, ())
        settled = settled and _after_reply(request.outline, settled)
        is_due = len(request.prompt) - settled >= self._threshold
        plan = self._plan(request, settled if is_due else len(request.prompt), dropped)
        return plan if plan.length <= self._model.longest_read else self._plan(request, 0, ())

    def carry_out(self, request: Request) -> Generator[None, None, Request]:
        """Scores the chunks and returns the shortened request. For the engine's thread only."""
        plan, prompt, started = request.compression, request.prompt, time.perf_counter()
        assert plan
        dropped = [*plan.dropped]
        if plan.chunks:
            text = [token for chunk in plan.chunks for token in prompt[chunk.start : chunk.stop]]
            scores = yield from self._scorer.scores(text, _question(request), request.shares_with)
            starts = np.cumsum([0, *map(len, plan.chunks[:-1])])
            order = np.argsort(-np.maximum.reduceat(scores, starts), kind="stable").tolist()
            kept = _fitting(chain(plan.forced, order), plan.chunks, plan.budget)
            dropped += (chunk for index, chunk in enumerate(plan.chunks) if index not in kept)
        return replace(self.without(request, _joined(dropped)), started=started)

    def without(self, request: Request, dropped: tuple[range, ...]) -> Request:
        """The request less those tokens, remembered for its next turn. Any thread may call it."""
        if request.cache_prompt:
            self._earlier.add(request, dropped)
        return _without(request, dropped)

    def _plan(self, request: Request, start: int, dropped: tuple[range, ...]) -> Compression:
        prompt, chunks, forced = request.prompt, list[range](), set[int]()
        for passage in request.outline.passages:
            own = range(max(passage.start, start), passage.stop)
            chunks += chunks_of(self._model.tokenizer, prompt, own)
        length, total = len(prompt) - sum(map(len, dropped)), sum(map(len, chunks))
        budget = round(total * self._model.settings.prefill_keep_ratio)
        if chunks:
            forced = _fitting(anchored(prompt, chunks, _question(request)), chunks, budget)
            forced.update(range(len(chunks))[:_EDGE_CHUNKS], range(len(chunks))[-_EDGE_CHUNKS:])
        # Whatever is forced, half of the budget is left for the scores.
        budget = max(budget, sum(len(chunks[index]) for index in forced) + budget // 2)
        if budget >= total:
            return Compression(length, dropped)
        return Compression(length - total + budget, dropped, chunks, sorted(forced), budget)


class _Earlier:
    """What was dropped of recent prompts, by a hash of each up to the end of its last message."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._dropped: OrderedDict[tuple[int, bytes], tuple[range, ...]] = OrderedDict()

    def find(self, request: Request) -> tuple[int, tuple[range, ...]]:
        """The longest that this one begins with: where it ends, and what was dropped."""
        with self._lock:
            ends = sorted({end for end, _ in self._dropped if end <= request.outline.end})
            for key in reversed([*_keys(request, ends)]):
                if key in self._dropped:
                    self._dropped.move_to_end(key)
                    return key[0], self._dropped[key]
        return 0, ()

    def add(self, request: Request, dropped: tuple[range, ...]) -> None:
        (key,) = _keys(request, [request.outline.end])
        with self._lock:
            self._dropped[key] = dropped
            if len(self._dropped) > _REMEMBERED:
                older = [*islice(self._dropped, _REMEMBERED // 2)]
                del self._dropped[min(older, key=lambda old: bool(self._dropped[old]))]


def _keys(request: Request, ends: list[int]) -> Iterator[tuple[int, bytes]]:
    tokens, start = np.array(request.prompt, np.int32), 0
    running = hashlib.blake2b(hashlib.blake2b(request.tenant.encode()).digest(), digest_size=16)
    for end in ends:
        running.update(tokens[start:end].data)
        yield (start := end), running.digest()


def _after_reply(outline: Outline, end: int) -> int:
    """The reply to a prompt that ended there is in the cache, and so costs nothing."""
    following = min((at for at in outline.contents if at >= end), default=-1)
    return next((reply.stop for reply in outline.replies if following in reply), end)


def _question(request: Request) -> list[int]:
    return request.prompt[request.outline.question.start : request.outline.question.stop]


def _fitting(order: Iterable[int], chunks: Sequence[range], budget: int) -> set[int]:
    taken = set[int]()
    for index in order:
        if index not in taken and len(chunks[index]) <= budget:
            taken.add(index)
            budget -= len(chunks[index])
    return taken


def _joined(ranges: Iterable[range]) -> tuple[range, ...]:
    joined: list[range] = []
    for each in ranges:
        follows = joined and joined[-1].stop == each.start
        joined.append(range(joined.pop().start if follows else each.start, each.stop))
    return tuple(joined)


def _without(request: Request, dropped: Iterable[range]) -> Request:
    """The request less those tokens, with all that points into its prompt moved along."""
    stays = np.ones(len(request.prompt), bool)
    for each in dropped:
        stays[each.start : each.stop] = False
    before = np.concatenate([[0], np.cumsum(stays)])

    def moved(position: int) -> int:
        return int(before[min(position, len(stays))]) if position > 0 else position

    outline, traits = request.outline, request.traits
    adapters = (use._replace(first_position=moved(use.first_position)) for use in traits.adapters)
    return replace(
        request,
        prompt=[*compress(request.prompt, stays.tolist())],
        compression=None,
        dropped=len(stays) - int(before[-1]),
        outline=Outline(
            tuple(map(moved, outline.boundaries)),
            tuple(map(moved, outline.contents)),
            moved(outline.last_paragraph),
        ),
        media=tuple((moved(start), run) for start, run in request.media),
        traits=traits._replace(adapters=tuple(adapters)),
        keep=moved(request.keep),
    )
