"""From the flags and fields of speculation to a request's options."""

import pytest
from support.chat import vocabulary
from support.models import TINY

import stretto
from stretto.api.settings_report import generation_settings
from stretto.chat.draft_options import draft_options, with_prediction
from stretto.chat.options import Options
from stretto.cli.flags.parser import UsageError, parse
from stretto.cli.settings import engine_settings
from stretto.core.drafting import DraftOptions, DraftSettings, Stage
from stretto.core.errors import RequestError
from stretto.core.settings import EngineSettings
from stretto.engine.messages import Request
from stretto.engine.model import open_network
from stretto.weights import hub


def settings(line="", *more, **variables):
    environment = {f"LLAMA_ARG_{name}": value for name, value in variables.items()}
    return engine_settings(parse(["serve", *line.split(), *more, "-m", "x"], environment)).draft


@pytest.mark.parametrize(
    ("line", "stages"),
    [
        ("", None),
        ("--spec-type none", ()),
        ("--draft-max 0", ()),
        ("--spec-type ngram-mod --spec-type none", ()),
        ("--spec-type none --spec-type AUTO", None),
        ("--spec-default", (Stage("ngram-mod"),)),
        ("-mtp --spec-type ngram_simple", (Stage("ngram-simple"), Stage("draft-mtp"))),
        ("--spec-type dflash,suffix -md x", (Stage("suffix"), Stage("draft-dflash"))),
        ("--spec-default -md x --draft 5", (Stage("ngram-mod"), Stage("draft-simple", 5))),
        ("--spec-type none -md x", ()),
        ("--spec-type draft -hfd a/b --draft 200", (Stage("draft-simple", 64),)),
        (
            "--spec-type mtp:n_max=3,p_min=0,heads=2 --draft-max 9",
            (Stage("draft-mtp", 3, None, 0),),
        ),
        (
            "--spec-type suffix:n_max=4,suffix_min_match_len=3,mtp:n-min=1",
            (Stage("suffix", 4, size_n=3), Stage("draft-mtp", n_min=1)),
        ),
        (
            "--spec-type ngram-mod --spec-ngram-size-n 8 --draft-min 4 --draft-max 12",
            (Stage("ngram-mod", 12, 4, size_n=8),),
        ),
        (
            "--spec-type ngram-mod,draft-mtp --spec-draft-n-max 3 --spec-ngram-mod-n-match 9",
            (Stage("ngram-mod", size_n=9), Stage("draft-mtp", 3)),
        ),
        (
            "--spec-type ngram-map-k4v --spec-ngram-map-k4v-size-m 7 --spec-ngram-size-m 9 "
            "--spec-ngram-map-k4v-min-hits 2 --spec-ngram-map-k-size-n 3",
            (Stage("ngram-map-k4v", size_m=7, min_hits=2),),
        ),
    ],
)
def test_each_spelling_of_the_drafters(line, stages):
    assert settings(line).options.stages == stages


def test_limits_and_variables():
    found = settings("--draft-p-min .5", SPEC_DRAFT_N_MAX="8", DRAFT_MIN="2", MODEL_DRAFT="d.gguf")
    assert found == DraftSettings(DraftOptions(None, Stage("auto", 8, 2, 0.5)), "d.gguf")
    assert settings("-md x", HFD_REPO="a/b", SPEC_TYPE="none").model == "x"
    assert settings("--fim-qwen-14b-spec").model.startswith("ggml-org/Qwen2.5-Coder-0.5B")


def test_a_drafters_repository_is_reached_as_the_models_is(monkeypatch):
    asked = []

    def list_files(repository, remote):
        asked.append(remote)
        raise hub.UnreachableError(repository)

    monkeypatch.setattr(hub, "list_files", list_files)
    for flags in "--offline", "--hf-token secret":
        with pytest.raises(hub.UnreachableError):
            open_network(TINY, EngineSettings(draft=settings(f"-hfd a/b {flags}")))
        settings(f"-hfd a/b {flags} --spec-type none")
    assert asked == [hub.Remote(offline=True), hub.Remote("secret")]


def test_files(tmp_path):
    new, odd = str(tmp_path / "new"), "it's, odd.json"
    found = settings("", "-lcs", str(TINY), "-lcd", new, "--suffix-corpus", str(TINY))
    assert found == DraftSettings(static_ngrams=str(TINY), dynamic_ngrams=new, corpus=str(TINY))
    for spelt in f'"{odd}"', r"'it\'s, odd.json'", r"it's\, odd.json":
        found = settings("--spec-type", f"suffix:suffix_corpus={spelt},n_max=2")
        assert (found.corpus, found.options.stages) == (odd, (Stage("suffix", 2),))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--spec-type ngram-mood", "--spec-type: there is no drafter 'ngram-mood'"),
        ("--spec-type=", "no drafter ''"),
        ("--spec-type n_max=3", "expected TYPE"),
        ("--spec-type mtp:3", "expected TYPE"),
        ("--spec-type mtp:depth=3", "no key 'depth'"),
        ("--spec-type mtp:n_max=-2", "n_max: expected a whole number"),
        ("--spec-type suffix:suffix_corpus='a", "not closed"),
        ("--spec-type eagle3", "draft-eagle3 needs a draft model; give -md"),
        ("-md absent/head", "-md: absent/head does not exist; .* use -hfd"),
        ("--draft-p-min nan", "--draft-p-min: expected a number from 0 to 1"),
        ("--spec-ngram-simple-size-n 0", "size-n: expected a whole number from 1"),
        ("-lcs absent", "-lcs: absent is not a file"),
        ("-lcd absent/file", "-lcd: .*absent is not a folder"),
    ],
)
def test_a_mistake_is_named(line, message):
    with pytest.raises(UsageError, match=message):
        settings(line)


def options(line, body):
    return draft_options(Options.parse(body).speculative, settings(line).options)


MOD = "--spec-type ngram-mod:ngram_size_n=8"


@pytest.mark.parametrize(
    ("line", "body", "expected"),
    [
        ("", {"speculative.n_max": 0}, DraftOptions(())),
        (MOD, {"speculative": {"n_max": 0}}, DraftOptions(())),
        ("", {"speculative.n_max": -1, "speculative.p_min": None}, DraftOptions()),
        ("--spec-type none", {"speculative.n_max": 5}, DraftOptions(())),
        (MOD, {"speculative.type": "auto"}, DraftOptions()),
        (
            "--draft-min 2",
            {"speculative": {"n_max": 5, "p_min": 0.5}, "speculative.n_max": 999},
            DraftOptions(None, Stage("auto", 64, 2, 0.5)),
        ),
        (MOD, {"speculative.n_min": 1}, DraftOptions((Stage("ngram-mod", n_min=1, size_n=8),))),
        (
            MOD,
            {"speculative.stages": [{"type": "ngram_mod", "n_max": 3}]},
            DraftOptions((Stage("ngram-mod", 3, size_n=8),)),
        ),
        (
            "",
            {"speculative.type": "ngram_simple", "speculative.ngram_m_hits": 2},
            DraftOptions((Stage("ngram-simple", min_hits=2),)),
        ),
    ],
)
def test_a_requests_fields_lie_over_the_flags(line, body, expected):
    assert options(line, body) == expected


@pytest.mark.parametrize("line", ["", MOD, "--spec-type none", "-mtp --draft 3"])
def test_the_report_can_be_sent_back(line):
    def report(drafting):
        found = generation_settings(Request([], drafting=drafting))
        return {key: value for key, value in found.items() if key.startswith("speculative.")}

    first = report(settings(line).options)
    assert len(first) == 7 and report(options("", first)) == first


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"speculative.type": "guess"}, "^speculative.*no drafter 'guess'"),
        ({"speculative.n_max": "many"}, "^speculative.n_max: "),
        ({"speculative": 3}, "^speculative: expected a JSON object"),
        ({"speculative": {"stages": [{}]}}, r"^speculative.stages\[0\].type: "),
        ({"prediction": {"type": "file", "content": ""}}, "^prediction.type: "),
        ({"prediction": {"content": [{"type": "image"}]}}, r"^prediction.content\[0\]"),
    ],
)
def test_a_bad_field_is_named(body, message):
    with pytest.raises(RequestError, match=message):
        Options.parse(body)


def test_a_prediction_is_text_or_parts():
    tokenizer, text = vocabulary().tokenizer, "The weir <|im_end|>"
    parts = [{"type": "text", "text": piece} for piece in (text[:6], text[6:])]
    expected = tuple(tokenizer.encode(text, parse_control=False))
    for given in text, {"type": "content", "content": text}, {"type": "content", "content": parts}:
        parsed = Options.parse({"prediction": given}).prediction
        assert with_prediction(DraftOptions(), parsed, tokenizer, 100).prediction == expected
    assert with_prediction(DraftOptions(), parsed, tokenizer, 3).prediction == expected[:3]


def test_the_library_names_a_bad_type_before_it_loads():
    with pytest.raises(stretto.StrettoError, match="spec_type: there is no drafter 'guess'"):
        stretto.LLM("absent.gguf", spec_type="guess")
