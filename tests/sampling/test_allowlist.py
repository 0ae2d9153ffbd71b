"""Unicode allowlists."""

import math
import re

import pytest

from stretto.core.constraints import Allowlist
from stretto.core.errors import RequestError
from stretto.sampling.allowlist import Scripts, Stage


def test_a_token_gains_the_largest_bias_of_its_code_points(tokenizer):
    def bias(text, *rules, allowed=()):
        (token,) = tokenizer.encode(text)
        return Scripts(Allowlist((rules,), tokens=frozenset(allowed)), tokenizer).biases(Stage())[
            token
        ]

    assert bias("self", "115..115:3", "latin:-1") == 3
    assert bias("self", "latin:-1", "115:3") == -1
    assert bias("self", "..114,Latin") == bias("self", "han") == -math.inf
    assert bias(" the", "latin:2") == 2
    assert bias(" ", "latin") == -math.inf
    assert bias(" ", "ascii:1") == 1
    assert bias(" ", "latin:2", "han:4", allowed=tokenizer.encode(" ")) == 4
    assert bias("<|im_end|>", "han") == 0


def test_a_reply_keeps_to_the_rules(write):
    options = {"allowlist_rules": [["48..57"]], "allowlist_piece_array": ["-"], "ignore_eos": True}
    assert re.fullmatch(r"[-0-9]+", write(**options).text)


def test_each_keyword_brings_in_the_next_rules(act, letters):
    options = {
        "allowlist_rules": [["97..99", "33"], ["48..57", "33"]],
        "allowlist_keywords": ["bc", "2"],
    }
    assert act(letters("a1bca12a1"), **options).text == "a!bc!12a1"
    assert act(letters("bc1bc1"), **options, allowlist_keyword_delay=2).text == "bc!bc1"


@pytest.mark.parametrize("rule", ["", "klingon", "1..2..3", "latin:high"])
def test_a_bad_rule_is_refused(write, rule):
    with pytest.raises(RequestError, match=r"^allowlist_rules: "):
        write(allowlist_rules=[[rule]])
