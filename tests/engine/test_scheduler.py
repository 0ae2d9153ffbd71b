"""The scheduler, the pool and the tree, with no model."""

from collections import Counter, defaultdict

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from stretto.cache.pool import Pool
from stretto.cache.tree import Scope
from stretto.core.batch import PAGE_TOKENS, AdapterUse, Capacity, Layout, Traits
from stretto.core.settings import EngineSettings
from stretto.engine.capacity import least_capacity
from stretto.engine.scheduler import SHARED_STEP_TOKENS, Scheduler
from stretto.engine.sequence import Sequence

ADAPTED = Traits(adapters=(AdapterUse(0, 0.5),))
CONTEXT = 5 * PAGE_TOKENS

# Runs of two symbols make long common prefixes that branch anywhere.
runs = st.lists(st.tuples(st.integers(0, 1), st.integers(1, 50)), min_size=1, max_size=5)
prompts = runs.map(lambda runs: [t for t, count in runs for _ in range(count)][: CONTEXT - 1])


def descendants(node):
    for child in node.children:
        yield child
        yield from descendants(child)


def assert_held(allocator, holdings):
    counts = Counter(slot for slot in holdings if slot >= 0)
    assert allocator.holders == [counts[slot] for slot in range(len(allocator.holders))]
    assert allocator.free == allocator.size - len(counts)


class Serving(RuleBasedStateMachine):
    """In place of keys, values and states, memory holds the prefix that was computed there."""

    @initialize(
        spare=st.tuples(*[st.integers(0, 8)] * 3),
        parallel=st.integers(1, 4),
        batch=st.integers(1, 200),
        window=st.sampled_from([0, 0, 1, 16, 33, 70]),
        recurrent=st.booleans(),
        idle=st.none() | st.builds(Capacity, *[st.integers(0, 6)] * 3),
    )
    def start(self, spare, parallel, batch, window, recurrent, idle):
        layout = Layout(1, bool(window), recurrent, window)
        least = least_capacity(layout, EngineSettings(parallel=parallel, batch=batch), CONTEXT)
        capacity = Capacity(*(n and n + more for n, more in zip(least, spare, strict=True)))
        self.pool, self.idle, self.recurrent = Pool(capacity, window, idle), idle, recurrent
        self.scheduler = Scheduler(self.pool, parallel, batch)
        self.parallel, self.batch, self.window, self.live = parallel, batch, window, []
        self.pages, self.windows = (defaultdict(lambda: [None] * PAGE_TOKENS) for _ in range(2))
        self.states = {}

    @rule(
        prompt=prompts,
        tenant=st.sampled_from(["", "", "", "other", None]),
        traits=st.sampled_from([Traits(), Traits(), Traits(), ADAPTED]),
        marks=st.lists(st.integers(1, CONTEXT), max_size=4).map(tuple),
    )
    def submit(self, prompt, tenant, traits, marks):
        self.live.append(Sequence(prompt, tenant, traits, marks=marks))
        self.scheduler.add(self.live[-1])

    @precondition(lambda self: self.live)
    @rule(index=st.integers(0, 10))
    def cancel(self, index):
        self.scheduler.remove(self.live.pop(index % len(self.live)))

    @rule(prompt=prompts)
    def erase(self, prompt):
        self.pool.erase(prompt, Scope(""))

    @precondition(lambda self: self.live)
    @rule(steps=st.integers(1, 40), token=st.integers(0, 1))
    def run(self, steps, token):
        for _ in range(steps):
            if self.live:
                self.step(token)
                self.every_page_has_one_owner()

    def step(self, token):
        work, copies, window_copies, *_ = self.scheduler.schedule()
        assert self.pool.trim()
        assert 0 < sum(len(item.span.tokens) for item in work) <= self.batch
        assert len({s.slot for s in self.scheduler.running}) == len(self.scheduler.running)
        assert len(self.scheduler.running) <= self.parallel
        self.attend(self.pages, copies, [(*item, item.span.pages) for item in work], CONTEXT)
        if self.window:
            paged = [(*item, item.span.window_pages) for item in work]
            self.attend(self.windows, window_copies, paged, self.window)
        if self.recurrent:
            self.recur(work)
        for item in work:
            self.scheduler.commit(item)
            if item.span.outputs:
                item.sequence.tokens.append(token)
                if len(item.sequence.tokens) == CONTEXT:
                    self.live.remove(item.sequence)
                    self.scheduler.remove(item.sequence)

    def attend(self, memory, copies, work, window):
        def places(pages, start, end):
            for position in range(max(start, 0), end):
                assert pages[position // PAGE_TOKENS] >= 0
                yield memory[pages[position // PAGE_TOKENS]], position % PAGE_TOKENS, position

        for source, target in copies:
            memory[target] = list(memory[source])
        for sequence, span, pages in work:
            assert span.tokens
            for page, slot, position in places(pages, span.start, span.start + len(span.tokens)):
                page[slot] = self.prefix(sequence, position)
        for sequence, span, pages in work:
            for page, slot, at in places(
                pages, span.start - window + 1, span.start + len(span.tokens)
            ):
                assert page[slot] == self.prefix(sequence, at)

    def recur(self, work):
        for sequence, span in work:
            self.states[span.new_state] = self.prefix(sequence, span.start + len(span.tokens) - 1)
        for sequence, span in work:
            if span.start:
                assert self.states[span.old_state] == self.prefix(sequence, span.start - 1)

    @staticmethod
    def prefix(sequence, position):
        owner = id(sequence) if sequence.scope is None else sequence.scope
        return owner, bytes(sequence.tokens[: position + 1])

    @invariant()
    def every_page_has_one_owner(self):
        pool, leases = self.pool, [s.lease for s in self.scheduler.running]
        nodes = [node for root in pool._roots.values() for node in descendants(root)]
        private = [page for lease in leases for page in lease.pages[len(lease.path) :]]
        assert_held(pool.pages, private + [node.number for node in nodes])
        assert all(count <= 1 for count in pool.pages.holders)
        saved = [each for n in (*nodes, *pool._roots.values()) for each in n.checkpoints.values()]
        if self.window:
            own = [page for lease in leases for page in lease.window_pages]
            kept = [node.window.number for node in nodes if node.window]
            assert_held(pool.checkpoints.windows.pages, own + kept)
            assert pool.checkpoints.windows.kept == len(kept) and (saved or not kept)
            pins = Counter(node for checkpoint in saved for node in checkpoint.pinned)
            assert all(node.pins == pins[node] for node in nodes)
        if self.recurrent:
            own = [state for lease in leases for state in (lease.state, lease.next_state)]
            assert_held(pool.checkpoints.states, own + [each.number for each in saved])
        assert len(saved) == (pool.checkpoints.count if pool.checkpoints else 0)
        assert all(root.children or root.users for root in pool._roots.values())

        holders = Counter(node for lease in leases for node in lease.path)
        assert all(node.users == holders[node] for node in nodes)
        assert set(pool._idle) == {node for node in nodes if not node.users}

    def teardown(self):
        if not hasattr(self, "pool"):
            return
        for sequence in self.live:
            self.scheduler.remove(sequence)
        pool = self.pool
        assert pool.trim() and pool.available == pool.pages.size
        windows, states = (getattr(pool.checkpoints, name, None) for name in ("windows", "states"))
        kinds = pool.pages, windows and windows.pages, states
        for allocator, limit in zip(kinds, self.idle or (), strict=False):
            assert not allocator or allocator.size - allocator.free <= limit


TestServing = Serving.TestCase
TestServing.settings = settings(max_examples=200, stateful_step_count=30)


def read(scheduler, tokens, tenant="", marks=()):
    """Reads a prompt to its end, and says how much of it was cached."""
    sequence = Sequence(list(tokens), tenant, marks=tuple(marks))
    scheduler.add(sequence)
    starts = []
    while sequence.pending:
        (work,) = scheduler.schedule().work
        starts.append(work.span.start)
        scheduler.commit(work)
    scheduler.remove(sequence)
    return starts[0]


def test_reuse_is_exact_to_the_token():
    scheduler = Scheduler(Pool(Capacity(20)), 1, 512)
    assert read(scheduler, range(100)) == 0
    assert read(scheduler, range(100)) == 99
    assert read(scheduler, range(130)) == 100
    assert read(scheduler, [*range(45), 0, 0]) == 45
    assert read(scheduler, [*range(45), 0, 0, 0]) == 47
    assert read(scheduler, range(130), "another key") == 0
    assert read(scheduler, range(130), None) == 0


def test_eviction_takes_the_tail_of_the_least_recently_used():
    scheduler = Scheduler(Pool(Capacity(7)), 1, 512)
    first, second = range(96), range(100, 196)
    for prompt in first, second, [*first, 0], [7] * 64:
        read(scheduler, prompt)
    assert read(scheduler, second) == 32


def test_a_long_prompt_is_chunked_finely_only_while_others_are_writing():
    scheduler = Scheduler(Pool(Capacity(200)), 4, 512)
    writer, reader = Sequence([1], ""), Sequence([2] * 3000, "")
    scheduler.add(writer)
    scheduler.add(reader)
    assert [len(span.tokens) for _, span in scheduler.schedule().work] == [1, SHARED_STEP_TOKENS]
    scheduler.remove(writer)
    scheduler.add(Sequence([3] * 12, ""))
    assert [len(span.tokens) for _, span in scheduler.schedule().work] == [12, 500]


def test_a_window_gives_up_its_old_pages():
    pool = Pool(Capacity(400, 400), window=64)
    assert read(Scheduler(pool, 1, 32), range(10_000), None) == 0
    assert len(pool.checkpoints.windows.pages.holders) <= 5


def test_a_windowed_prompt_resumes_where_its_window_was_kept():
    scheduler = Scheduler(Pool(Capacity(100, 100), window=40), 1, 512)
    read(scheduler, range(500))
    assert read(scheduler, range(520)) == 500
    assert read(scheduler, [*range(490), 0, 0]) == 490
    assert read(scheduler, [*range(200), 0, 0]) == 0
    assert read(scheduler, [*range(200), 1, 1]) == 200


def test_recurrent_state_is_restored_at_ends_and_branch_points():
    scheduler = Scheduler(Pool(Capacity(100, states=20)), 1, 512)
    read(scheduler, range(100))
    assert read(scheduler, range(100)) == 99
    assert read(scheduler, range(130)) == 100
    assert read(scheduler, [*range(45), 0, 0]) == 0
    assert read(scheduler, [*range(45), 1, 1]) == 45
    assert read(scheduler, [*range(70), 1, 1]) == 45


def test_texts_that_attend_both_ways_are_computed_whole_and_together():
    scheduler = Scheduler(Pool(Capacity(100)), 1, 100, causal=False)
    for length in 30, 30, 40, 300, 5:
        scheduler.add(Sequence([1] * length, None))
    steps = []
    while work := scheduler.schedule().work:
        steps.append([len(span.tokens) for _, span in work])
        for item in work:
            scheduler.remove(item.sequence)
    assert steps == [[30, 30, 40], [300], [5]]


def test_a_call_with_many_sequences_takes_turns_with_later_ones():
    scheduler, order = Scheduler(Pool(Capacity(10)), 1, 512), []
    for turn in range(6):
        scheduler.add(Sequence([0], None, turn=turn))
    while work := scheduler.schedule().work:
        order += work[0].span.tokens
        scheduler.remove(work[0].sequence)
        for turn in range(2) if len(order) == 2 else ():
            scheduler.add(Sequence([1], None, turn=turn))
    assert order == [0, 0, 0, 1, 0, 1, 0, 0]


KINDS = {
    "dense": (Capacity(400), 0),
    "windowed": (Capacity(400, 400), 40),
    "recurrent": (Capacity(400, 0, 40), 0),
}


def test_a_shared_prefix_outlasts_any_number_of_one_off_prompts():
    scheduler, system = Scheduler(Pool(Capacity(12)), 1, 512), list(range(128))
    for question in 1, 2:
        read(scheduler, system + [question] * 40)
    for stranger in range(1000, 1030):
        read(scheduler, [stranger] * 100)
    assert read(scheduler, system + [3] * 40) == 128


def test_stale_conversations_leave_room_for_a_new_one():
    scheduler = Scheduler(Pool(Capacity(24)), 1, 512)
    for old in [*range(10)] * 2:
        read(scheduler, [old] * 97), read(scheduler, [old] * 97)
    read(scheduler, [100] * 64), read(scheduler, [101] * 64)
    assert read(scheduler, [100] * 70) == 64


@pytest.mark.parametrize("kind", ["windowed", "recurrent"])
def test_an_edit_resumes_at_its_message_or_else_at_an_interval(kind):
    scheduler = Scheduler(Pool(*KINDS[kind]), 1, 512)
    read(scheduler, range(2000), marks=[200, 330])
    assert read(scheduler, [*range(280), 0, 0]) == (200 if kind == "recurrent" else 224)
    assert read(scheduler, [*range(420), 0, 0]) == (330 if kind == "recurrent" else 352)
    assert read(scheduler, [*range(1300), 0, 0]) == 1024


@pytest.mark.parametrize(("capacity", "window"), [((400, 0, 12), 0), ((400, 40), 40)])
def test_checkpoints_under_pressure_are_thinned_evenly(capacity, window):
    pool = Pool(Capacity(*capacity), window)
    read(Scheduler(pool, 1, 64), range(4000), marks=range(50, 4000, 50))
    losses = [n - pool.find([*range(n), 0, 0], Scope("")).cached for n in range(100, 4001, 100)]
    assert max(losses) < 1000 and losses[-1] == 0


def test_a_checkpoint_that_serves_outlasts_those_that_do_not():
    scheduler, system = Scheduler(Pool(Capacity(400, 0, 8)), 1, 512), list(range(60))
    for user in range(100, 140):
        cached = read(scheduler, system + [user] * 100, marks=[60])
        assert cached == (60 if user > 100 else 0)


@pytest.mark.parametrize("kind", KINDS)
def test_prompts_that_arrive_together_compute_their_common_prefix_once(kind):
    scheduler, computed = Scheduler(Pool(*KINDS[kind]), 4, 128), 0
    prompts = [[*range(333), *[user] * 20] for user in (0, 1, 2, 2)]
    for prompt in prompts:
        scheduler.add(Sequence(prompt, ""))
    while work := scheduler.schedule().work:
        for item in work:
            scheduler.commit(item)
            computed += len(item.span.tokens)
    assert len(scheduler.running) == 4
    assert computed == 333 + 3 * 20 + 1


@pytest.mark.parametrize("kind", KINDS)
def test_what_a_cancelled_prompt_has_computed_serves_its_retry(kind):
    scheduler = Scheduler(Pool(*KINDS[kind]), 4, 110)
    scheduler.add(cancelled := Sequence(list(range(500)), ""))
    for _ in range(3):
        scheduler.commit(*scheduler.schedule().work)
    scheduler.remove(cancelled)
    assert read(scheduler, range(500)) == 330
