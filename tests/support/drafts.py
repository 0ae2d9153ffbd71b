"""Drives drafters with no weights over a reply that is known beforehand."""

from stretto.core.draft_syntax import draft_settings, read_types
from stretto.core.drafting import DraftOptions, DraftSettings
from stretto.core.sampling import SamplingSettings
from stretto.draft.drafter import Ask, Reply
from stretto.draft.tree import ROOT
from stretto.draft.weightless import weightless_drafters


class Drafters:
    def __init__(self, tokenizer=range(50_000), **settings):
        self.all = {d.name: d for d in weightless_drafters(DraftSettings(**settings), tokenizer)}

    def tree(self, name, reply, depth=64, floor=0.05):
        ask = Ask(reply, None, depth, lambda evidence: evidence.prior, floor, 0)
        (tree,) = self.all[name].propose([ask])
        check(tree, depth)
        return tree

    def chain(self, spec, tokens, tenant="", depth=64):
        """What one drafter, named as `--spec-type` names it, proposes after the tokens."""
        options = draft_settings(read_types(spec)).options
        tree = self.tree(options.stages[0].type, reply_to(tokens, tenant, options), depth, 0)
        assert [guess.parent for guess in tree] == list(range(ROOT, len(tree) - 1))
        return [guess.token for guess in tree]

    def steps(self, name, reply, answer, **limits):
        """Writes the answer, and gives the number of tokens that each step has gained."""
        gains, rest = [], list(answer)
        while rest:
            gains.append(min(accepted(self.tree(name, reply, **limits), rest) + 1, len(rest)))
            reply.tokens += rest[: gains[-1]]
            del rest[: gains[-1]]
        return gains

    def finish(self, reply):
        for drafter in self.all.values():
            drafter.finish(reply)

    def close(self):
        for drafter in self.all.values():
            drafter.close()


def reply_to(prompt, tenant="", options=None, forced=list):
    options = options or DraftOptions()
    return Reply(list(prompt), len(prompt), tenant, options, SamplingSettings(), forced)


def accepted(tree, tokens):
    children = {(guess.parent, guess.token): index for index, guess in enumerate(tree)}
    count, at = 0, ROOT
    while count < len(tokens) and (at := children.get((at, tokens[count]))) is not None:
        count += 1
    return count


def check(tree, depth):
    depths = {ROOT: 0}
    for index, (token, parent, evidence) in enumerate(tree):
        depths[index] = depths[parent] + 1
        assert token >= 0 and depths[index] <= depth and 0 < evidence.prior < 1
    assert len({(guess.parent, guess.token) for guess in tree}) == len(tree)
