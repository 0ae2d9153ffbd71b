"""The scheduler, the pool and the tree, with no model."""

from collections import Counter

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from stretto.cache.pool import PagePool
from stretto.core.batch import PAGE_TOKENS, pages_for
from stretto.engine.scheduler import SHARED_STEP_TOKENS, Scheduler, Sequence

CONTEXT = 5 * PAGE_TOKENS

# Runs of two symbols make long common prefixes that branch anywhere.
runs = st.lists(st.tuples(st.integers(0, 1), st.integers(1, 50)), min_size=1, max_size=5)
prompts = runs.map(lambda runs: [t for t, count in runs for _ in range(count)][: CONTEXT - 1])


def descendants(node):
    for child in node.children:
        yield child
        yield from descendants(child)


class Serving(RuleBasedStateMachine):
    """In place of keys and values, a slot of `memory` holds the prefix that was computed there."""

    @initialize(spare=st.integers(0, 8), parallel=st.integers(1, 4), batch=st.integers(1, 200))
    def start(self, spare, parallel, batch):
        self.pool = PagePool(pages_for(CONTEXT) + spare)
        self.scheduler = Scheduler(self.pool, parallel, batch)
        self.parallel, self.batch, self.live = parallel, batch, []
        self.memory = [[None] * PAGE_TOKENS for _ in range(self.pool.size)]

    @rule(prompt=prompts, tree=st.sampled_from(["", "", "", "other", None]))
    def submit(self, prompt, tree):
        self.live.append(Sequence(prompt, tree))
        self.scheduler.add(self.live[-1])

    @precondition(lambda self: self.live)
    @rule(index=st.integers(0, 10))
    def cancel(self, index):
        self.scheduler.remove(self.live.pop(index % len(self.live)))

    @precondition(lambda self: self.live)
    @rule(steps=st.integers(1, 40), token=st.integers(0, 1))
    def run(self, steps, token):
        for _ in range(steps):
            if self.live:
                self.step(token)
                self.every_page_has_one_owner()

    def step(self, token):
        work, copies, _ = self.scheduler.schedule()
        assert 0 < sum(len(item.span.tokens) for item in work) <= self.batch
        assert len({s.slot for s in self.scheduler.running}) == len(self.scheduler.running)
        assert len(self.scheduler.running) <= self.parallel
        for source, target in copies:
            self.memory[target] = list(self.memory[source])
        for sequence, span in work:
            assert span.tokens
            for position in range(span.start, span.start + len(span.tokens)):
                page, slot = divmod(position, PAGE_TOKENS)
                self.memory[span.pages[page]][slot] = self.prefix(sequence, position)
        for sequence, span in work:
            for position in range(span.start + len(span.tokens)):
                page, slot = divmod(position, PAGE_TOKENS)
                assert self.memory[span.pages[page]][slot] == self.prefix(sequence, position)
        for item in work:
            self.scheduler.commit(item)
            if item.span.outputs:
                item.sequence.tokens.append(token)
                if len(item.sequence.tokens) == CONTEXT:
                    self.live.remove(item.sequence)
                    self.scheduler.remove(item.sequence)

    @staticmethod
    def prefix(sequence, position):
        owner = id(sequence) if sequence.tree is None else sequence.tree
        return owner, bytes(sequence.tokens[: position + 1])

    @invariant()
    def every_page_has_one_owner(self):
        pool, leases = self.pool, [s.lease for s in self.scheduler.running]
        nodes = [node for root in pool._roots.values() for node in descendants(root)]
        private = [page for lease in leases for page in lease.pages[lease.shared :]]
        free = [*pool._returned, *range(pool._untouched, pool.size)]
        assert sorted(free + private + [node.page for node in nodes]) == list(range(pool.size))

        holders = Counter(page for lease in leases for page in lease.pages[: lease.shared])
        assert all(node.users == holders[node.page] for node in nodes)
        assert set(pool._idle) == {node for node in nodes if not node.users}
        order = {node: index for index, node in enumerate(pool._idle)}
        assert all(order[child] < order[node] for node in order for child in node.children)

    def teardown(self):
        for sequence in getattr(self, "live", []):
            self.scheduler.remove(sequence)
        assert not hasattr(self, "pool") or self.pool.available == self.pool.size


TestServing = Serving.TestCase
TestServing.settings = settings(max_examples=120, stateful_step_count=30)


def read(scheduler, tokens, tree=""):
    """Reads a prompt to its end, and says how much of it was cached."""
    sequence = Sequence(list(tokens), tree)
    scheduler.add(sequence)
    (work,) = scheduler.schedule().work
    scheduler.commit(work)
    scheduler.remove(sequence)
    return work.span.start


def test_reuse_is_exact_to_the_token():
    scheduler = Scheduler(PagePool(20), 1, 512)
    assert read(scheduler, range(100)) == 0
    assert read(scheduler, range(100)) == 99
    assert read(scheduler, range(130)) == 100
    assert read(scheduler, [*range(45), 0, 0]) == 45
    assert read(scheduler, [*range(45), 0, 0, 0]) == 47
    assert read(scheduler, range(130), "another key") == 0
    assert read(scheduler, range(130), None) == 0


def test_eviction_takes_the_tail_of_the_least_recently_used():
    scheduler = Scheduler(PagePool(7), 1, 512)
    first, second = range(96), range(100, 196)
    for prompt in first, second, [*first, 0], [7] * 64:
        read(scheduler, prompt)
    assert read(scheduler, second) == 32


def test_a_long_prompt_is_chunked_finely_only_while_others_are_writing():
    scheduler = Scheduler(PagePool(200), 4, 512)
    writer, reader = Sequence([1], ""), Sequence([2] * 3000, "")
    scheduler.add(writer)
    scheduler.add(reader)
    assert [len(span.tokens) for _, span in scheduler.schedule().work] == [1, SHARED_STEP_TOKENS]
    scheduler.remove(writer)
    scheduler.add(Sequence([3] * 12, ""))
    assert [len(span.tokens) for _, span in scheduler.schedule().work] == [12, 500]
