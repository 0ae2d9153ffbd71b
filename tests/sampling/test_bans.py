"""Banned text is taken back, and all of a reply's state with it."""

import pytest
from support.fixtures import converted
from support.models import TINY

from stretto.chat.options import Options
from stretto.chat.service import Service
from stretto.core.constraints import Reasoning
from stretto.core.errors import RequestError
from stretto.core.settings import EngineSettings


@pytest.mark.parametrize(
    ("bans", "expected"),
    [
        ({"banned_strings": ["RED F", "red fox!", "zebra"]}, "a !ed fox 🦉."),
        ({"banned_strings": ["red fog", "🦉.."]}, "a red fox 🦉."),
        ({"banned_regex": [r"d\s+f", "RED", "z*"]}, "a re! fox 🦉."),
        ({"banned_regex": ["(?<=a )r", "^r"]}, "a !ed fox 🦉."),
        ({"banned_regex": ["r.*z|f"]}, "a red !ox 🦉."),
        ({"banned_regex_case_insensitive": ["FOX"]}, "a red !ox 🦉."),
        ({"banned_strings": ["🦉."]}, "a red fox !���."),
        ({"banned_strings": ["red"], "banned_bias": -2}, "a !ed fox 🦉."),
        ({"banned_strings": ["red"], "banned_n": 0}, "a red fox 🦉."),
        ({"banned_strings": ["red fox"], "banbuffer_size": 3}, "a red fox 🦉."),
        ({"banned_strings": ["fox"], "stop": "fox"}, "a red !ox 🦉."),
    ],
)
def test_a_match_is_written_again_from_its_first_token(act, letters, bans, expected):
    reply = act(letters("a red fox 🦉."), **bans, saturate_predict=True)
    assert (reply.text, reply.reason) == (expected, "end")


def test_all_tokens_of_a_match_can_be_penalized(act, letters):
    options = {"banned_strings": ["ab"], "fallback": "b"}
    assert act(letters("ab"), **options).text == "bb"
    assert act(letters("ab"), **options, banned_n=-1).text == ""


def test_only_what_may_become_a_match_is_held_back(act, letters):
    sent = []
    act(letters("xabx"), banned_strings=["abc"], on_step=lambda _, events: sent.append(len(events)))
    assert sent == [0, 1, 1, 1, 4]


def test_rewound_tokens_count_toward_the_limit_unless_refunded(act, letters):
    options = {"banned_strings": ["bc"], "n_predict": 6}
    assert act(letters("abcdefgh"), **options).text == "a!cd"
    refunded = act(letters("abcdefgh"), **options, saturate_predict=True)
    assert (refunded.text, refunded.reason, refunded.usage.reply_tokens) == ("a!cdef", "limit", 6)


def test_the_grammar_goes_back_with_the_text(write):
    grammar = 'root ::= "a " ("fig jam" | "oat cake")'
    assert write(grammar=grammar, banned_strings=["fig jam"]).text == "a oat cake"
    assert write(grammar=grammar, banned_strings=["oat cake"]).text == "a fig jam"
    unavoidable = write(grammar='root ::= "fig jam"', banned_strings=["fig"], rewind_count_max=2)
    assert unavoidable.text == "fig jam"


def test_the_budget_goes_back_with_the_text(act, letters):
    chat = {"reasoning": Reasoning("[", ("]",), is_open=True, budget=4)}
    assert act(letters("abcdef"), chat, banned_strings=["bcd", "]"]).text == "a!cd]f"


def test_mirostat_goes_back_with_the_text(act, letters):
    """Three tokens that are taken back leave it where one does."""
    options = {"mirostat": 2, "mirostat_tau": 3, "mirostat_eta": 1, "temperature": 1, "seed": 3}
    options |= {"n_probs": 1, "post_sampling_probs": True, "n_predict": 8, "saturate_predict": True}
    rewound = act(letters("abcdefgh"), **options, banned_strings=["abc"])
    never = act(letters("abcdefgh"), **options, banned_strings=["a"])
    assert act(letters("abcdefgh"), **options).text.startswith("abc")
    assert [token[:3] for token in rewound.tokens] == [token[:3] for token in never.tokens]


@pytest.mark.parametrize("family", ["llama", "qwen35", "gemma3"])
@pytest.mark.parametrize("options", [{"cache_prompt": False}, {"mirostat": 2}], ids=str)
def test_a_rewind_leaves_no_trace(write, family, options):
    """The reply is that of a request in which the match's first token was never possible."""
    service = Service.load(
        TINY if family == "llama" else converted(family), EngineSettings(threads=1)
    )
    options = options | {"service": service, "n_probs": 2, "regex": "[a-z ]*", "ignore_eos": True}
    options |= {"temperature": 20, "top_k": 0, "top_p": 1, "min_p": 0, "mirostat_tau": 20}
    plain = write(**options)
    at = next(
        at
        for at in range(20, 36)
        if plain.ids.count(plain.ids[at]) == 1 and len(plain.tokens[at].text) > 0
    )
    phrase = "".join(token.text for token in plain.tokens[at : at + 4])
    banned = write(**options, banned_strings=[phrase], saturate_predict=True)
    assert banned.ids[:at] == plain.ids[:at]
    assert banned.ids[at] != plain.ids[at]
    assert len(banned.ids) == 40
    for index in at, 39:
        afresh = write(
            [5, 6, 7, *banned.ids[:index]], **options | {"cache_prompt": False, "n_predict": 1}
        )
        assert banned.tokens[index].alternatives == afresh.tokens[0].alternatives
    service.close()


@pytest.mark.parametrize(
    "pattern", ["(unclosed", "(a{999}){9999}", "(" * 2000, "(?R)"], ids=lambda p: p[:9]
)
def test_a_regex_that_cannot_be_run_is_refused(write, pattern):
    with pytest.raises(RequestError, match=r"^banned_regex: "):
        write(banned_regex=[pattern])


@pytest.mark.parametrize(
    "pattern", [r"(a|aa|a?a)+(?!\1?)", r"(\w|\w\w)+!", r"key=(?:[x-z]|xx)+$", r"(?:ab|a|b|ba)+c"]
)
def test_a_regex_that_can_take_too_long_is_refused_before_the_reply(service, pattern):
    trigger = {"grammar_lazy": True, "grammar_triggers": [{"type": 2, "value": pattern}]}
    for given in {"banned_regex": [pattern]}, {"regex": "a", **trigger}:
        with pytest.raises(RequestError, match=r"^(banned_regex|grammar_triggers): .* ms a token"):
            service.request([5], Options.parse(given))


def test_usual_regexes_pass_the_probe(service):
    usual = [r"\bnot (?:just|only) .{1,80}, but", r"(\b\w+\b)\s+\1", r"[\s\S]*?(<a>\s*\{)[\s\S]*"]
    usual += [r"(\w+\s+){3,}end", r".*a.*b", r"[^\]]+\]", *(rf"word{n}\s+\w+" for n in range(250))]
    service.request([5], Options.parse({"banned_regex": usual}))


def test_a_regex_that_takes_too_long_on_the_reply_alone_ends_its_request(act, letters, service):
    options = {"banned_regex": [r"\d\s\d(a|aa|a?a)+(?!\1?)"], "banbuffer_size": 100}
    service.request([5], Options.parse(options))
    with pytest.raises(RequestError, match="ms a token"):
        act(letters("1 1" + "a" * 90), **options)
