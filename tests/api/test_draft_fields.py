"""Drafters with no weights, through the real server."""

from support.models import TINY
from support.server import serving

PROMPT = {"prompt": "The weir, the weir, the weir", "temperature": 0, "n_predict": 30}


def test_fields_files_and_a_prediction(tmp_path):
    with serving("-m", TINY, "-c", 256, "-t", 1, "-lcd", tmp_path / "counts") as server:
        plain = server.post("/completion", **PROMPT, speculative={"n_max": 0})
        assert plain["generation_settings"]["speculative.type"] == "none"
        assert not plain["timings"].get("draft_n")

        named = {"speculative.type": "suffix"}
        for _ in range(2):
            again = server.post("/completion", **PROMPT, **named)
            assert again["content"] == plain["content"]
        assert again["timings"]["draft_n_accepted"] > 20

        chat = {"messages": [{"role": "user", "content": "Hi"}], "temperature": 0}
        chat |= {"regex": "(the|a) (weir|pier) is (open|shut)[.]", "speculative.type": "ngram-mod"}
        first = server.post("/v1/chat/completions", **chat)
        text = first["choices"][0]["message"]["content"]
        second = server.post("/v1/chat/completions", **chat, prediction={"content": text})
        assert second["choices"] == first["choices"]
    assert (tmp_path / "counts").stat().st_size


def test_a_prediction_is_drafted_and_counted():
    with serving("-m", TINY, "--metrics", "--spec-type", "ngram-mod") as server:
        body = {"prompt": "Once", "n_predict": 40, "temperature": 0, "grammar": "root ::= [a-z ]+"}
        plain = server.post("/completion", **body, speculative={"type": "none"})
        fast = server.post("/completion", **body, prediction=plain["content"])
        metrics = server.http.get("/metrics").text
    drafted, accepted = (fast["timings"][key] for key in ("draft_n", "draft_n_accepted"))
    assert fast["content"] == plain["content"] and "draft_n" not in plain["timings"]
    assert 0 < accepted <= drafted
    assert f"spec_decode_num_draft_tokens_total {drafted}\n" in metrics
    assert f"spec_decode_num_accepted_tokens_total {accepted}\n" in metrics
