"""A small model that says which parts of a text a question is about."""

from collections.abc import Iterable

import numpy as np

from stretto.backends.ops import Floats
from stretto.cache.pool import Pool
from stretto.core.batch import PAGE_TOKENS, Batch, Span, Traits, pages_for
from stretto.engine.lossy.relevance import Scoring, relevance
from stretto.engine.lossy.view import LONGEST_QUESTION
from stretto.engine.model import Model
from stretto.engine.scheduler import Scheduler
from stretto.engine.sequence import Sequence
from stretto.weights.tokenizer import Tokenizer

# Each is read by itself. That takes linear time, and small models find more in short texts.
_SEGMENT_TOKENS = 1024


class Scorer:
    """Only the engine's thread may use it. Segments stay cached, for the next question."""

    def __init__(self, model: Model, target: Tokenizer) -> None:
        self._backend, self._tokenizer, self._target = model.backend, model.tokenizer, target
        self._pool = Pool(model.capacity, model.layout.window)
        self._scheduler = Scheduler(self._pool, 1, model.settings.batch)
        self._longest_question = min(LONGEST_QUESTION, model.context // 4)
        self._room = ((model.context - self._longest_question) // PAGE_TOKENS - 1) * PAGE_TOKENS
        # Heads park their attention on the first page, so it holds none of the text.
        filler = self._encode("Text:" + " ..." * 2 * PAGE_TOKENS)
        self._opening = self._tokenizer.with_bos(filler)[:PAGE_TOKENS]
        self._filler = filler[-PAGE_TOKENS:]

    def scores(self, text: list[int], question: list[int], tenant: str | None) -> Scoring:
        """For each token of the text. Both are in the tokens of the large model."""
        asked = self._encode(f"\n\n{_text(self._pieces(question)).strip()}\nAnswer:")
        asked = asked[-self._longest_question :]
        scores = np.full(len(text), -np.inf, np.float32)
        for first in range(0, len(text), _SEGMENT_TOKENS):
            pieces = self._pieces(text[first : first + _SEGMENT_TOKENS])
            own, found = self._encode(_text(pieces)), list[Floats]()
            for at in range(0, len(own), self._room):
                found.append((yield from self._of_pages(own[at : at + self._room], asked, tenant)))
            if found:
                places = _shares(map(self._tokenizer.piece, own)).searchsorted(_shares(pieces))
                scores[first : first + len(pieces)] = np.concatenate(found)[places // PAGE_TOKENS]
        return scores

    def _of_pages(self, text: list[int], asked: list[int], tenant: str | None) -> Scoring:
        tokens = self._opening + text + self._filler[: -len(text) % PAGE_TOKENS]
        sequence = Sequence([*tokens, 0], tenant, Traits(embeds=True), padding=1)
        self._scheduler.add(sequence)
        try:
            while not sequence.lease or sequence.pending:
                self._step()
                yield
            end, lease = len(tokens) + len(asked), sequence.lease
            self._pool.extend(lease, end)
            self._backend.run(Batch([on_trial(self._pool, sequence, asked)]))
            queries, pages = self._backend.queries(0, len(asked)), lease.pages[: pages_for(end)]
            candidates, positions = range(1, len(tokens) // PAGE_TOKENS), range(len(tokens), end)
            return (yield from relevance(self._backend, queries, positions, pages, candidates))
        finally:
            self._scheduler.remove(sequence)

    def _step(self) -> None:
        work, copies, window_copies, *_ = self._scheduler.schedule()
        self._backend.run(Batch([item.span for item in work], copies, window_copies))
        for item in work:
            self._scheduler.commit(item)

    def _pieces(self, tokens: list[int]) -> list[bytes]:
        """An image has no text."""
        return [self._target.piece(token) if token >= 0 else b"" for token in tokens]

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, parse_control=False)


def on_trial(pool: Pool, sequence: Sequence, tokens: list[int]) -> Span:
    """Tokens that follow those computed, and are run only for their queries. As the span is not
    committed, the next one writes over all that it leaves."""
    lease, start, count = sequence.lease, sequence.computed, len(tokens)
    assert lease
    if pool.checkpoints:
        pool.checkpoints.prepare(lease, start + count)
    memory = lease.window_pages, lease.state, lease.next_state
    traits = sequence.traits._replace(embeds=True, draw=None)
    span = Span(tokens, start, lease.pages, count, *memory, traits, watched=True)
    return sequence.media.filled(span) if sequence.media else span


def _text(pieces: list[bytes]) -> str:
    return b"".join(pieces).decode(errors="replace")


def _shares(pieces: Iterable[bytes]) -> np.typing.NDArray[np.float64]:
    """How far into the text each piece ends. Tokenizers may add a space, or mend a character."""
    ends = np.cumsum([*map(len, pieces)])
    return np.asarray(ends / ends[-1] if ends[-1] else np.ones(len(ends)))
