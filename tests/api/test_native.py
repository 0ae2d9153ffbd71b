"""llama-server's own routes."""

import pytest
from support.models import tiny_variant
from support.server import serving

REQUEST = {"prompt": "Once upon", "n_predict": 30, "temperature": 0, "ignore_eos": True}


def test_a_stream_is_one_chunk_per_token_and_then_the_result(server):
    plain = server.post("/completion", **REQUEST, return_tokens=True)
    *chunks, result = server.stream("/completion", **REQUEST)
    assert [chunk["tokens"] for chunk in chunks] == [[token] for token in plain["tokens"]]
    assert "".join(chunk["content"] for chunk in chunks) == plain["content"]
    assert (result["stop"], result["content"], result["stop_type"]) == (True, "", "limit")
    assert result["tokens_predicted"] == plain["tokens_predicted"] == 30


def test_text_ids_and_a_mix_are_the_same_prompt(server):
    ids = server.post("/tokenize", content="Once upon")["tokens"]
    once = server.post("/tokenize", content="Once")["tokens"]
    prompts = "Once upon", ids, [*once, " upon"]
    assert (
        len({server.post("/completion", **REQUEST | {"prompt": p})["content"] for p in prompts})
        == 1
    )


def test_a_stop_string_is_not_returned(server):
    text = server.post("/completion", **REQUEST)["content"]
    stop = text[12:16]
    reply = server.post("/completion", **REQUEST, stop=[stop])
    assert reply["content"] == text.partition(stop)[0]
    assert (reply["stop_type"], reply["stopping_word"]) == ("word", stop)


def test_the_end_token_ends_a_reply_unless_it_is_ignored(server):
    eager = REQUEST | {"logit_bias": [[492, 100]]}
    ended = server.post("/completion", **eager | {"ignore_eos": False})
    assert (ended["content"], ended["stop_type"], ended["tokens_predicted"]) == ("", "eos", 1)
    ignored = server.post("/completion", **eager)
    assert ignored["tokens_predicted"] == 30
    assert {"token": 492, "bias": None} in ignored["generation_settings"]["logit_bias"]


def test_a_full_context_ends_the_reply(server):
    reply = server.post("/completion", **REQUEST | {"prompt": [1] * 250, "n_predict": -1})
    assert (reply["tokens_predicted"], reply["truncated"]) == (6, True)


def test_timings_count_the_cache(server):
    def counts(**fields):
        reply = server.post("/completion", prompt=list(range(200, 270)), **fields)
        return [reply["timings"][key] for key in ("cache_n", "prompt_n", "predicted_n")]

    assert counts(n_predict=1, cache_prompt=False) == [0, 70, 1]
    assert counts(n_predict=0) == [0, 70, 0]
    assert counts(n_predict=1) == [69, 1, 1]
    assert counts(n_predict=1, cache_prompt=False) == [0, 70, 1]


def test_a_random_seed_is_reported_so_that_the_reply_can_be_repeated(server):
    request = REQUEST | {"temperature": 1.5}
    first, second = (server.post("/completion", **request) for _ in range(2))
    again = server.post("/completion", **request, seed=first["generation_settings"]["seed"])
    assert again["content"] == first["content"] != second["content"]


def test_probabilities(server):
    entries = server.post("/completion", **REQUEST, n_probs=5)["completion_probabilities"]
    for entry in entries:
        logprobs = [other["logprob"] for other in entry["top_logprobs"]]
        assert logprobs == sorted(logprobs, reverse=True)
        assert entry["logprob"] in logprobs
    assert [len(entry["top_logprobs"]) for entry in entries] == [5] * 30


def test_the_files_sampling_defaults_apply_unless_the_request_differs(server):
    props = server.http.get("/props").json()
    used = server.post("/completion", prompt="a", n_predict=1, top_k=3, temperature=None)
    defaults, used = props["default_generation_settings"]["params"], used["generation_settings"]
    assert (defaults["temperature"], defaults["top_k"], props["total_slots"]) == (0.6, 20, 4)
    assert (used["temperature"], used["top_k"], used["top_p"]) == (0.6, 3, 0.95)


@pytest.mark.parametrize("parse_special", [True, False])
def test_tokenize_and_back(server, parse_special):
    text = "a 🦉<|im_end|>"
    body = {"content": text, "parse_special": parse_special}
    tokens = server.post("/tokenize", **body)["tokens"]
    pieces = [
        entry["piece"] for entry in server.post("/tokenize", **body, with_pieces=True)["tokens"]
    ]
    assert (492 in tokens) == parse_special
    assert server.post("/detokenize", tokens=tokens) == {"content": text}
    assert b"".join(p.encode() if isinstance(p, str) else bytes(p) for p in pieces) == text.encode()


def test_progress_is_reported_while_the_prompt_is_read(server):
    request = {"prompt": list(range(300, 400)), "n_predict": 1, "return_progress": True}
    reports = [
        c["prompt_progress"]
        for c in server.stream("/completion", **request)
        if "prompt_progress" in c
    ]
    assert [(r["total"], r["cache"], r["processed"]) for r in reports] == [
        (100, 0, 0),
        (100, 0, 100),
    ]


def test_only_the_fields_that_are_asked_for(server):
    reply = server.post(
        "/completion", **REQUEST, response_fields=["stop", "timings/predicted_n", "a/b"]
    )
    assert reply == {"stop": True, "timings/predicted_n": 30}


def test_a_system_prompt_is_a_raw_prefix(server):
    assert (
        server.post("/completion", **REQUEST, system_prompt="Well.\n")["prompt"]
        == "Well.\nOnce upon"
    )


@pytest.mark.parametrize("swapped", [False, True])
def test_infill(server, swapped, tmp_path):
    body = {"input_prefix": "a<|im_end|>", "input_suffix": "b", "prompt": "c", "n_predict": 1}
    body["input_extra"] = [{"filename": "d.py", "text": "e"}]
    marks = {"pre": "1", "suf": "2", "mid": "3", "sep": "4"}
    ids = {
        f"tokenizer.ggml.fim_{role}_token_id": server.post("/tokenize", content=text)["tokens"][0]
        for role, text in marks.items()
    }
    with serving(
        "-m", tiny_variant(tmp_path / "code.gguf", ids), *["--spm-infill"] * swapped
    ) as coder:
        reply = coder.post("/infill", **body)
        long = coder.post(
            "/infill", **body | dict.fromkeys(("input_prefix", "input_suffix"), "z " * 10**5)
        )
    core = "2b1a<|im_end|>c" if swapped else "1a<|im_end|>c2b"
    assert reply["prompt"] == f"4d.py\ne4filename\n{core}3"
    assert 2000 < long["tokens_evaluated"] < 2100


@pytest.mark.parametrize("route", ["/metrics", "/props"])
def test_a_route_that_is_off_names_its_flag(server, route):
    response = server.http.request("GET" if route == "/metrics" else "POST", route, json={})
    assert (response.status_code, f"--{route[1:]}" in response.text) == (501, True)
