"""The governor on simulated machines, whose clock is the test's."""

import random
from types import SimpleNamespace

import pytest
from support.drafts import reply_to

from stretto.draft import governor
from stretto.draft.governor import Governor, Turn, Writer
from stretto.draft.tree import Evidence, chain

STEPS = 1500


def cheap_rows(rows):
    return max(1, rows / 8) + 0.01 * rows


def dear_rows(rows):
    return rows


class Machine:
    """Every reply is a run of its own number, and a guess is that or else -1."""

    def __init__(self, monkeypatch, cost):
        self.now, self.cost, self.rng = 0.0, cost, random.Random(0)
        monkeypatch.setattr(governor, "time", SimpleNamespace(perf_counter=lambda: self.now))

    def drafter(self, *accuracies, seconds=0.0, claim=0.7):
        machine = self

        class Drafter:
            name, is_free = "simulated", not seconds

            def propose(self, asks):
                machine.now += seconds
                return [self.guess(ask.reply.tokens[0]) for ask in asks]

            def guess(self, user):
                rights = (machine.rng.random() < accuracies[user] for _ in range(16))
                return chain((user if right else -1, Evidence(0, claim)) for right in rights)

        return Drafter()

    def run(self, drafters, users=1):
        """The speed-up, and the rows that each user has had."""
        ruler, rows = Governor(drafters, lambda rows: 1.0), [0] * users
        turns = [Turn(Writer(reply_to([user])), None, 64) for user in range(users)]
        for step in range(STEPS):
            drafts = ruler.choose(turns, users, users, 512)
            for user, (turn, draft) in enumerate(zip(turns, drafts, strict=True)):
                turn.writer.reply.tokens += [user] * ([*draft.tokens, -1].index(-1) + 1)
                rows[user] += len(draft.tokens)
            extra = sum(len(draft.tokens) for draft in drafts)
            # The machine is noisy, and its other work comes and goes.
            load = 1 + step // 200 % 2 / 2
            seconds = self.cost(users + extra) * self.rng.lognormvariate(0, 0.05)
            ruler.note_step(users, extra, seconds * load, is_typical=True)
            self.now += seconds
        written = sum(len(turn.writer.reply.tokens) - 1 for turn in turns)
        return written / self.now / (users / self.cost(users)), rows


def best_speed_up(accuracy, cost):
    return max(
        sum(accuracy**n for n in range(rows)) / cost(rows) * cost(1) for rows in range(1, 18)
    )


@pytest.mark.parametrize("accuracy", [0, 0.2, 0.5, 0.8, 0.97])
@pytest.mark.parametrize("cost", [cheap_rows, lambda rows: 0.7 + 0.3 * rows, dear_rows])
def test_it_comes_near_the_best_fixed_length_whatever_the_drafter_claims(
    monkeypatch, cost, accuracy
):
    machine = Machine(monkeypatch, cost)
    speed_up, _ = machine.run([machine.drafter(accuracy)])
    assert speed_up > max(0.97, 0.92 * best_speed_up(accuracy, cost))


def test_spare_rows_go_to_those_who_can_use_them(monkeypatch):
    machine = Machine(monkeypatch, cheap_rows)
    speed_up, (poor, fair, good) = machine.run([machine.drafter(0.02, 0.5, 0.95)], users=3)
    assert speed_up > 1.7 and poor * 4 < fair < good
    assert machine.now < 1.1 * STEPS * cheap_rows(3)  # nor does the first pay for them


@pytest.mark.parametrize("users", [1, 3])
def test_look_ups_that_find_nothing_take_little_of_a_quick_models_time(monkeypatch, users):
    machine = Machine(monkeypatch, cheap_rows)
    slow = machine.drafter(*[0] * users, seconds=0.04, claim=0.1)
    slow.is_free = True
    assert machine.run([slow], users)[0] > 0.99


@pytest.mark.parametrize(("seconds", "latest"), [(0.001, 0), (0.01, 3), (0.5, 15)])
def test_a_copy_that_begins_after_a_long_lull_is_soon_noticed(monkeypatch, seconds, latest):
    machine = Machine(monkeypatch, cheap_rows)

    class Late:
        name, is_free = "late", True

        def propose(self, asks):
            machine.now += seconds
            return [chain([(1, Evidence(0, 0.9))] * (len(tokens) > 300))]

    ruler, turn = Governor([Late()], lambda rows: 1.0), Turn(Writer(reply_to([0])), None, 64)
    tokens = turn.writer.reply.tokens
    while not ruler.choose([turn], 1, 1, 512)[0].tokens:
        tokens.append(0)
        ruler.note_step(1, 0, 1.0, is_typical=True)
    assert len(tokens) - 301 <= latest


def test_a_step_that_an_image_has_overfilled_gets_no_draft(monkeypatch):
    ruler = Governor([Machine(monkeypatch, cheap_rows).drafter(1, claim=0.99)], lambda rows: 1.0)
    (draft,) = ruler.choose([Turn(Writer(reply_to([0])), None, 64)], 514, 2, -2)
    assert not draft.tokens


def test_an_end_token_and_what_follows_it_get_no_row():
    guesses = chain((token, Evidence(0, 0.99)) for token in (5, 6, 2, 7, 8))
    drafter = type("Sure", (), {"name": "", "is_free": True, "propose": lambda *_: [guesses]})()
    ruler = Governor([drafter], lambda rows: 1.0, end_tokens={2})
    (draft,) = ruler.choose([Turn(Writer(reply_to([0])), None, 64)], 1, 1, 512)
    assert draft.tokens == [5, 6]


@pytest.mark.parametrize(("accuracy", "least"), [(0.1, 0.97), (0.8, 2.3)])
def test_a_drafter_that_takes_time_must_earn_it(monkeypatch, accuracy, least):
    machine = Machine(monkeypatch, cheap_rows)
    assert machine.run([machine.drafter(accuracy, seconds=0.5)])[0] > least
