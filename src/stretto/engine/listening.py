"""Between steps, encodes the sound that fed sequences need next, all in one batch."""

import time
from collections.abc import Callable
from itertools import count

from stretto.engine.feed import Feed
from stretto.engine.scheduler import Scheduler
from stretto.engine.sequence import Fail, Sequence
from stretto.models.listener import MOST_POSITIONS, Listener, Stream

PATIENCE = 1.0  # seconds without sound, after which a sequence gives its slot to one that waits


class Listening:
    def __init__(self, listener: Listener, scheduler: Scheduler) -> None:
        self._listener, self._scheduler = listener, scheduler
        self._streams: dict[Sequence, tuple[int, Stream]] = {}

    def advance(self, end: Callable[[Sequence], None], fail: Fail) -> bool:
        """False if nothing can be done until more sound comes.

        `end` finishes a sequence's reply early, unless it has ended.
        """
        # The sound of a preempted one is gone, so it ends too. Whoever feeds it can go on.
        for sequence in (left := [*filter(_has_left, self._streams)]):
            del self._streams[sequence]
            end(sequence)
        running, waiting = self._scheduler.running, self._scheduler.waiting
        feeds = {sequence: sequence.feed for sequence in running if sequence.feed}
        spent = {each: feed for each, feed in feeds.items() if each.computed == feed.encoded.stop}
        if due := {each: feed for each, feed in spent.items() if feed.frames}:
            self._encode(due, fail)
        limit = time.monotonic() - PATIENCE
        silent = [each for each, feed in spent.items() if each not in due and feed.latest < limit]
        if waiting and silent:
            end(silent[0])
            return True
        return bool(left or due) or len(spent) < len(running)

    def _encode(self, feeds: dict[Sequence, Feed], fail: Fail) -> None:
        share = max(MOST_POSITIONS // len(feeds), 1)
        try:
            pieces = [(self._stream(each), feed.take(share)) for each, feed in feeds.items()]
            for feed, rows in zip(feeds.values(), self._listener.encode(pieces), strict=True):
                feed.go_on(rows)
        except Exception as error:
            for sequence in feeds:
                fail(sequence, error)

    def _stream(self, sequence: Sequence) -> Stream:
        if sequence not in self._streams:
            taken = {number for number, _ in self._streams.values()}
            number = next(number for number in count() if number not in taken)
            self._streams[sequence] = number, self._listener.stream(number)
        return self._streams[sequence][1]


def _has_left(sequence: Sequence) -> bool:
    assert sequence.feed
    return not sequence.lease or sequence.computed < sequence.feed.encoded.start
