"""What a request may ask to be told while its prompt is read."""

import time
from collections.abc import Callable, Sequence

from stretto.backends.ops import Floats
from stretto.core.batch import Candidates, Span
from stretto.engine.generation import Generation
from stretto.engine.messages import Progress, PromptScores


class Reading:
    def __init__(self, generation: Generation) -> None:
        self._generation, self._request = generation, generation.request
        self._scores: list[tuple[float, list[tuple[int, float]]]] = []
        self._started = 0.0
        if self._request.scores_prompt:  # the cache has no logits
            sequence = generation.sequence
            sequence.every_row, sequence.tenant, sequence.source = True, None, None

    def report(self) -> None:
        self._started = self._started or time.perf_counter()
        if self._request.reports_progress:
            usage, seconds = self._generation.usage(), time.perf_counter() - self._started
            counts = usage.prompt_tokens, usage.cached_tokens, self._generation.sequence.computed
            self._generation.sink(Progress(*counts, seconds, usage.slot))

    def note(
        self, span: Span, rows: Sequence[tuple[int, Candidates]], logits: Callable[[int], Floats]
    ) -> None:
        """After a chunk, with its rows of logits."""
        self.report()
        if not self._request.scores_prompt:
            return
        del self._scores[span.start :]  # a preempted prompt starts again
        following = self._generation.sequence.tokens[span.start + 1 : span.start + 1 + len(rows)]
        for token, (row, (ids, best, total, _)) in zip(following, rows, strict=False):
            listed = zip(ids[: self._request.top_logprobs or 0], best, strict=False)
            alternatives = [(id_, logit - total) for id_, logit in listed]
            self._scores.append((float(logits(row)[max(token, 0)]) - total, alternatives))
        if not (sequence := self._generation.sequence).pending:
            sequence.every_row = False
            self._generation.sink(PromptScores(self._scores))
