"""What a request may ask to be told while its prompt is read: its progress, and its scores."""

import time
from collections.abc import Callable

from stretto.backends.ops import Floats
from stretto.core.batch import Candidates, Span
from stretto.engine.messages import Progress, PromptScores, Request, Sink, Usage
from stretto.engine.sequence import Sequence


class Reading:
    def __init__(self, request: Request, sequence: Sequence, sink: Sink) -> None:
        self._request, self._sequence, self._sink = request, sequence, sink
        self._scores: list[tuple[float, list[tuple[int, float]]]] = []
        self._started = 0.0

    def report(self, usage: Usage) -> None:
        self._started = self._started or time.perf_counter()
        if self._request.reports_progress:
            counts = usage.prompt_tokens, usage.cached_tokens, self._sequence.computed
            self._sink(Progress(*counts, time.perf_counter() - self._started, usage.slot))

    def note(
        self,
        span: Span,
        rows: list[tuple[int, Candidates]],
        logits: Callable[[int], Floats],
        usage: Usage,
    ) -> None:
        """After each chunk. `rows` has the number and the candidates of each of its outputs."""
        self.report(usage)
        if not self._request.scores_prompt:
            return
        sequence = self._sequence
        del self._scores[span.start :]  # a preempted prompt starts again
        following = sequence.tokens[span.start + 1 : span.start + 1 + len(rows)]
        for token, (row, (ids, best, total, _)) in zip(following, rows, strict=False):
            listed = zip(ids[: self._request.top_logprobs or 0], best, strict=False)
            alternatives = [(id_, logit - total) for id_, logit in listed]
            self._scores.append((float(logits(row)[max(token, 0)]) - total, alternatives))
        if not sequence.pending:
            sequence.every_row = False
            self._sink(PromptScores(self._scores))
