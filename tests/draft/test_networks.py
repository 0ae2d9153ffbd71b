"""Drafters with weights. A miswired one gives the same text, so their logits are compared."""

import queue
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from support import heads, vision
from support.engines import ask, random_tokens, running
from support.fixtures import converted
from support.matching import EXACT, KERNELS, distance
from support.models import TINY, run_alone, tiny_variant, write_gguf

from stretto.backends.cpu import backend as cpu
from stretto.backends.reference import ReferenceBackend
from stretto.chat.options import Options
from stretto.core.batch import PAGE_TOKENS, Span
from stretto.core.draft_syntax import draft_settings, read_types
from stretto.core.errors import ModelError
from stretto.core.media import Run
from stretto.core.settings import EngineSettings
from stretto.engine.messages import Token
from stretto.engine.model import open_network
from stretto.weights.model_file import ModelFile


def drafting(types, model=None):
    return draft_settings(read_types(types), str(model or ""))


def with_head(name, types=None, folder=None, **settings):
    types = types or f"{name.rpartition('-')[2]}:n_max={len(heads.expected(name)['logits'])}"
    return running(heads.target(name), folder, draft=drafting(types, heads.head(name)), **settings)


@contextmanager
def recording(service):
    """Every row of logits that the drafter computes."""
    backend, rows = service.model.backend, []

    def draft(spans, candidates):
        result = cpu.CpuBackend.draft(backend, spans, candidates)
        rows.extend(backend._draft_logits.read(0, len(result)))
        return result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backend, "draft", draft)
        yield rows


def draft_logits(service, prompt, **options):
    with recording(service) as rows:
        answer = ask(service, prompt, **{"max_tokens": 24, "temperature": 0} | options)
    return np.array(rows), answer


@pytest.mark.parametrize("name", heads.HEADS)
def test_the_reference_matches_pytorch(name):
    arrays = heads.expected(name)
    settings = EngineSettings(draft=drafting("auto", heads.head(name)))
    wiring, (*prompt, last) = open_network(heads.target(name), settings), arrays["tokens"].tolist()
    backend, pages = ReferenceBackend(wiring, wiring.drafter), [1, 0]
    list(run_alone(backend, prompt, chunk=13))
    block, count = wiring.drafter.block, len(arrays["logits"])
    steps = [[last, *block]] if block else [[last], *arrays["drafted"][:-1, None].tolist()]
    rows = []
    for ahead, tokens in enumerate(steps):
        span = Span(tokens, len(prompt) + ahead, pages, count if block else 1, pages)
        rows += backend.draft([span], arrays["logits"].shape[1])
    logits = [np.array(row.logits)[np.argsort(row.tokens)] for row in rows]
    assert distance(np.array(logits), arrays["logits"]) < EXACT


@pytest.mark.parametrize("name", heads.HEADS)
def test_the_engine_matches_pytorch(name, isa):
    arrays = heads.expected(name)
    *prompt, last = arrays["tokens"].tolist()
    with with_head(name) as service:
        rows, _ = draft_logits(service, prompt, logit_bias=[[last, 100]])
    assert distance(rows[: len(arrays["logits"])], arrays["logits"]) < KERNELS


@pytest.mark.parametrize("name", ["qwen35-mtp", "qwen35-eagle3", "qwen35-dflash", "qwen3-dflash"])
def test_a_drafter_goes_on_from_memory_disk_and_slots_as_if_unbroken(name, tmp_path):
    opening = random_tokens(70)
    with with_head(name, folder=tmp_path / "cache") as service:
        prompt = [*opening, *ask(service, opening, max_tokens=20, id_slot=0).tokens, 5, 6]
        with (tmp_path / "slot").open("wb") as file:
            service.engine.slots.save("", 0, file)
        unbroken, _ = draft_logits(service, prompt, cache_prompt=False)
        runs = [draft_logits(service, prompt)]
    with with_head(name, folder=tmp_path / "cache") as service:
        service.engine._tiers.disk.pace.favours_reading = lambda *_: True
        runs.append(draft_logits(service, prompt))
    with with_head(name) as service, (tmp_path / "slot").open("rb") as file:
        assert service.engine.slots.restore("", 0, file).computed == 0
        runs.append(draft_logits(service, prompt))
    for rows, answer in runs:
        assert answer.cached >= 89 and np.array_equal(rows, unbroken)


@pytest.mark.parametrize("name", ["qwen35-mtp", "qwen35-eagle3", "qwen35-dflash", "qwen3-dflash"])
def test_what_a_drafter_keeps_of_accepted_rows_is_what_it_keeps_of_a_prompt(name):
    """Lookup comes first and is right here, so the head's state is written by verified drafts."""
    opening, kind = random_tokens(50), name.rpartition("-")[2]
    with with_head(name, f"suffix,{kind}") as service:
        prompt = [*opening, *ask(service, opening, max_tokens=40).tokens]
        service.engine.slots.erase("", 0)
        assert ask(service, opening, max_tokens=40).usage.accepted > 20
        options = {"speculative": {"type": kind}}
        rows, answer = draft_logits(service, prompt, **options)
        unbroken, _ = draft_logits(service, prompt, cache_prompt=False, **options)
    assert answer.cached == 89 and np.array_equal(rows, unbroken)


def test_a_drafter_does_not_write_in_a_page_that_is_yet_to_be_copied(monkeypatch):
    """With no room for idle pages, that page is freed at once, and the next draft gets it."""
    opening, ended, drafts = random_tokens(84), queue.SimpleQueue(), []
    with running(TINY, draft=drafting("draft", TINY), cache_ram=0) as service:

        def draft(spans, candidates):
            rows = cpu.CpuBackend.draft(service.model.backend, spans, candidates)
            drafts.extend(rows if spans[0].start > len(opening) else ())
            return rows

        def start(prompt, length, *sequels):
            """Those start on the engine's thread, and so before its next step."""

            def sink(event):
                if not isinstance(event, Token):
                    for sequel in sequels:
                        start(*sequel)
                    ended.put(event)

            options = Options.parse({"max_tokens": length, "temperature": 0, "ignore_eos": True})
            service.engine.submit(service.request(prompt, options, ""), sink)

        monkeypatch.setattr(service.model.backend, "draft", draft)
        start([1], 1, (opening, 1, ([*opening, 5], 8)), (random_tokens(31, 1), 40))
        assert max(ended.get(timeout=60).usage.cached_tokens for _ in range(4)) == len(opening)
        resumed, drafts[:] = drafts.copy(), []
        ask(service, [*opening, 5], temperature=0, cache_prompt=False)
    assert resumed and resumed == drafts


def test_a_ban_may_go_back_to_a_prompt_that_ends_in_a_picture(caplog):
    path, (tile, *_) = vision.language("smolvlm"), vision.cases("smolvlm")["square"]["tiles"]
    projector = str(vision.projector("smolvlm"))
    with running(path, draft=drafting("draft", path), projector=projector) as service:
        run = Run(tile, rows := service.model.encoder.rows(tile))
        start = (1 - rows) % PAGE_TOKENS  # its last row begins a page, so none is copied
        turn = {"prompt": [0] * (start + rows), "media": ((start, run),), "regex": "[a-z]+"}
        turn["banned_strings"] = [ask(service, **turn, max_tokens=2).text]
        plain, fast = (ask(service, **turn, speculative=on) for on in (False, True))
    assert fast.bits == plain.bits and fast.usage.drafted and not caplog.records


def test_a_named_drafter_stops_computing_at_a_token_under_p_min():
    with running(TINY, draft=drafting("draft:n_max=16,p_min=1", TINY)) as service:
        rows, answer = draft_logits(service, random_tokens(40))
    assert not answer.usage.drafted and len(rows) < len(answer.tokens)


def test_p_min_is_compared_with_the_probability_itself():
    with running(TINY, draft=drafting("draft:n_max=1", TINY)) as service:
        options = {"prompt": random_tokens(40), "max_tokens": 3, "temperature": 0}
        chance = np.exp(ask(service, **options).bits[1][1])
        for p_min, drafted in (chance * 0.99, 1), (min(chance * 1.01, 1), 0):
            assert ask(service, **options, speculative={"p_min": p_min}).usage.drafted == drafted


def test_luceboxs_file_gives_the_same_logits(tmp_path):
    file, family = ModelFile.open(heads.head(name := "qwen3-dflash")), "qwen35-dflash-draft"
    keys = dict(file.metadata)
    own = {
        "block_size": keys.pop("dflash.block_size"),
        "mask_token_id": keys.pop("tokenizer.ggml.mask_token_id"),
        "target_layer_ids": [layer - 1 for layer in keys.pop("dflash.target_layers")],
    }
    keys = {key.replace("dflash", family): value for key, value in keys.items()}
    keys |= {f"{family}.dflash.{key}": value for key, value in own.items()}
    tensors = {name: tensor.to_floats() for name, tensor in file.tensors.items()}
    tensors["dflash.fc.weight"] = tensors.pop("fc.weight")
    tensors["dflash.hidden_norm.weight"] = tensors.pop("enc.output_norm.weight")
    path = write_gguf(tmp_path / "head.gguf", keys | {"general.architecture": family}, tensors)
    *prompt, last = (arrays := heads.expected(name))["tokens"].tolist()
    with running(heads.target(name), draft=drafting("dflash", path)) as service:
        rows, _ = draft_logits(service, prompt, logit_bias=[[last, 100]])
    assert distance(rows[:7], arrays["logits"]) < KERNELS


def test_an_mtp_head_may_have_a_file_to_itself(tmp_path):
    file, arrays = ModelFile.open(heads.target("qwen35-mtp")), heads.expected("qwen35-mtp")
    block = f"blk.{file.metadata['qwen35.block_count'] - 1}."
    own = {name: t.to_floats() for name, t in file.tensors.items() if name.startswith(block)}
    path = write_gguf(tmp_path / "mtp-head.gguf", file.metadata, own)
    *prompt, last = arrays["tokens"].tolist()
    with running(converted("qwen35"), draft=drafting("mtp", path)) as service:
        rows, _ = draft_logits(service, prompt, logit_bias=[[last, 100]])
    assert distance(rows[:3], arrays["logits"]) < KERNELS


CASES = [
    (random_tokens(90), {"temperature": 0}),
    ([*random_tokens(90)[:70], 3], {"temperature": 1.2}),
    (random_tokens(1, 2), {"banned_strings": ["e", "an"]}),
]


def replies(service):
    """Alone, and then together."""

    def one(case):
        return ask(service, case[0], max_tokens=48, **case[1])

    with ThreadPoolExecutor(len(CASES)) as pool:
        return [one(CASES[0]), *pool.map(one, CASES)]


def assert_lossless(target, draft):
    with running(target, draft=drafting("none")) as service:
        expected = replies(service)
    with running(target, draft=draft, context=160, cache_ram=0) as service:
        answers = replies(service)
    assert [each[:2] for each in answers] == [each[:2] for each in expected]
    return answers


@pytest.mark.parametrize("is_governed", [False, True])
@pytest.mark.parametrize("name", heads.HEADS)
def test_a_head_changes_nothing(name, is_governed, caplog):
    types = "auto" if is_governed else name.rpartition("-")[2]
    answers = assert_lossless(heads.target(name), drafting(types, heads.head(name)))
    assert is_governed or all(each.usage.drafted for each in answers)
    assert not caplog.records


@pytest.mark.parametrize(
    ("target", "small"),
    [("qwen3", "qwen35"), ("qwen35", "gemma3"), ("gemma4", "mistral"), ("qwen35", "qwen3next")],
)
@pytest.mark.parametrize("types", ["auto", "draft:n_max=5"])
def test_nor_does_a_draft_model_of_any_kind(target, small, types, caplog):
    assert_lossless(converted(target), drafting(types, converted(small)))
    assert not caplog.records


@pytest.mark.parametrize("family", ["qwen3", "qwen35", "gemma3"])
@pytest.mark.parametrize("options", [{"temperature": 0}, {"top_k": 5, "top_p": 1, "min_p": 0}])
def test_a_model_that_drafts_for_itself_is_right_as_it_shares_the_noise(family, options):
    with running(path := converted(family), draft=drafting("draft:n_max=6", path)) as service:
        usage = ask(service, random_tokens(40), max_tokens=60, ignore_eos=False, **options).usage
    share = 0.7 if "top_k" in options else 1  # it allows for the target cutting elsewhere
    assert usage.drafted > 20 and usage.accepted >= usage.drafted * share


@pytest.mark.parametrize(
    "types", ["ngram-simple", "ngram-map-k", "ngram-map-k4v", "ngram-mod", "ngram-cache", "suffix"]
)
@pytest.mark.parametrize("family", ["qwen3", "qwen35"])
def test_nor_does_a_named_lookup(family, types):
    answers = assert_lossless(converted(family), drafting(f"{types}:ngram_size_n=1,n_min=0"))
    assert any(each.usage.drafted for each in answers)


def test_mtp_is_used_unasked_and_not_loaded_when_speculation_is_off():
    def drafter(types):
        settings = EngineSettings(draft=drafting(types))
        return open_network(heads.target("qwen35-mtp"), settings).drafter

    assert drafter("auto").type == "draft-mtp"
    assert drafter("none") is drafter("ngram-mod") is None


def test_weights_that_no_named_drafter_uses_are_reported(caplog):
    with running(TINY, draft=drafting("suffix", "small.gguf")):
        assert "small.gguf is not used" in caplog.text


@pytest.mark.parametrize("settings", [{"context_shift": True}, {"group_factor": 2}])
def test_a_drafter_may_not_turn_off_a_mode_that_decides_the_reply(settings):
    draft = drafting("auto", converted("qwen35"))
    with pytest.raises(ModelError, match=r"qwen35.*cannot draft for.*cannot be shifted"):
        running(converted("qwen3"), draft=draft, **settings)
    with running(converted("gemma3"), draft=draft, **settings) as service:
        assert not service.model.layout.movable  # nor would it be alone


def test_a_drafter_that_does_not_fit_is_refused_by_name(tmp_path):
    tokens = list(ModelFile.open(TINY).metadata["tokenizer.ggml.tokens"])
    tokens[300] = "other"
    renamed = tiny_variant(tmp_path / "renamed.gguf", {"tokenizer.ggml.tokens": tokens})
    sized = write_gguf(tmp_path / "sized.gguf", {"llama.vocab_size": 32000}, {"x": np.zeros(1)})
    for target, types, model, problem in [
        (TINY, "auto", renamed, "renamed.gguf cannot draft for model.gguf.*token 300 is 'other'"),
        (TINY, "auto", sized, "sized.gguf"),
        (TINY, "auto", heads.head("qwen35-eagle3"), "qwen35-eagle3.gguf cannot draft for"),
        (TINY, "auto", heads.head("qwen35-dflash"), "qwen35-dflash.gguf cannot draft for"),
        (TINY, "mtp", None, "draft-mtp: the model has no such head"),
        (TINY, "eagle3", TINY, "model.gguf is for draft-simple"),
    ]:
        with pytest.raises(ModelError, match=problem):
            open_network(target, EngineSettings(draft=drafting(types, model)))
