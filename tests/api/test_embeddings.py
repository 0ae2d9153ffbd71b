"""Embeddings and reranking over HTTP, against what transformers gives."""

import base64

import numpy as np
import openai
import pytest
from support.fixtures import converted
from support.models import TINY
from support.server import serving

TEXTS = ["plum", "the quick brown fox " * 12, "pear and plum"]


@pytest.fixture(scope="module")
def encoder():
    with serving("-m", converted("bert"), "-t", 1, "-b", 32) as server:
        yield server


@pytest.fixture(scope="module")
def reranker():
    with serving("-m", converted("bert-reranker"), "-t", 1, "--reranking") as server:
        yield server


def vectors(server, texts, **fields):
    data = server.lenient_openai.embeddings.create(model="any", input=texts, **fields).data
    assert [item.index for item in data] == list(range(len(data)))
    return np.array([item.embedding for item in data], np.float32)


def error_of(server, route, status=400, **body):
    response = server.http.post(route, json=body)
    assert response.status_code == status, response.text
    return response.json()["error"]["message"]


def test_a_vector_is_the_same_alone_in_company_and_in_either_encoding(encoder):
    together = vectors(encoder, TEXTS)
    assert np.linalg.norm(together, axis=1) == pytest.approx(1)
    assert len({row.tobytes() for row in together}) == len(TEXTS)
    for text, vector in zip(TEXTS, together, strict=True):
        assert np.array_equal(vectors(encoder, text, encoding_format="float")[0], vector)
    packed = encoder.post("/v1/embeddings", input=TEXTS[0], encoding_format="base64")
    assert base64.b64decode(packed["data"][0]["embedding"]) == together[0].astype("<f4").tobytes()


def test_text_is_framed_and_tokens_are_taken_as_they_are(encoder):
    tokens = encoder.post("/tokenize", content=TEXTS[2], add_special=True)["tokens"]
    assert len(tokens) == len(encoder.post("/tokenize", content=TEXTS[2])["tokens"]) + 2
    assert np.array_equal(vectors(encoder, tokens), vectors(encoder, [TEXTS[2]]))
    usage = encoder.post("/v1/embeddings", input=[tokens, TEXTS[2]])["usage"]
    assert usage == {"prompt_tokens": 2 * len(tokens), "total_tokens": 2 * len(tokens)}


def test_dimensions_are_cut_before_normalizing(encoder):
    (whole,), (short,) = vectors(encoder, "plum"), vectors(encoder, "plum", dimensions=8)
    assert short == pytest.approx(whole[:8] / np.linalg.norm(whole[:8]), abs=1e-6)
    assert "dimensions" in error_of(encoder, "/v1/embeddings", input="plum", dimensions=9999)


def test_each_normalization(encoder):
    def vector(kind):
        (item,) = encoder.post("/embedding", content="plum", embd_normalize=kind)
        return np.array(*item["embedding"])

    raw = vector(-1)
    assert vector(0) == pytest.approx(raw / np.abs(raw).max() * 32760, rel=1e-6)
    for power in 1, 2, 5:
        assert vector(power) == pytest.approx(raw / np.linalg.norm(raw, power), rel=1e-6)


@pytest.mark.parametrize("repeats", [100, 100_000])
def test_truncation_keeps_the_frame(encoder, reranker, repeats):
    size, text = len(encoder.post("/tokenize", content="plum")["tokens"]), "plum " * repeats
    cut = vectors(encoder, text, extra_body={"truncate_prompt_tokens": 3 * size + 2})
    assert np.array_equal(cut, vectors(encoder, "plum plum plum"))
    short = reranker.post("/rerank", query="pear", documents=["plum plum"])
    limit = short["usage"]["prompt_tokens"]
    assert (
        reranker.post("/rerank", query="pear", documents=[text], truncate_prompt_tokens=limit)
        == short
    )
    assert "no room" in error_of(
        reranker, "/rerank", query="pear", texts=[text], truncate_prompt_tokens=3
    )


def test_white_space_does_not_count_against_the_context(encoder):
    assert np.array_equal(vectors(encoder, "plum" + " " * 50_000), vectors(encoder, "plum"))


def test_natively_an_empty_text_is_just_its_frame(encoder):
    frame = encoder.post("/tokenize", content="", add_special=True)["tokens"]
    assert encoder.post("/embedding", content="") == encoder.post("/embedding", content=frame)
    assert "it is empty" in error_of(encoder, "/embedding", content=[])


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("", "input[0]: it is empty"),
        ([], "it is empty"),
        (["plum", ""], "input[1]: it is empty"),
        (["plum", "plum " * 5000], "input[1]: the prompt"),
        ([[1, 10**6]], "not in the vocabulary"),
        ({"text": "plum"}, "expected text"),
        (["a"] * 20_000, "at most 16384"),
        (None, "required"),
    ],
    ids=range(8),
)
def test_bad_input_is_named(encoder, given, cause):
    assert cause in error_of(encoder, "/v1/embeddings", input=given)


def test_what_a_model_cannot_do_is_refused(encoder, reranker, server):
    assert "a reranker" in error_of(reranker, "/v1/embeddings", 501, input="plum")
    assert "writes no text" in error_of(encoder, "/completion", 501, prompt="plum")
    assert "--reranking" in error_of(encoder, "/v1/rerank", 501, query="a", documents=["b"])
    assert "--embeddings" in error_of(server, "/v1/embeddings", 501, input="plum")


def test_without_pooling_each_token_has_a_row():
    with serving("-m", TINY, "--embeddings", "-t", 1, "-b", 2) as server:
        (item,) = server.post("/embeddings", input=[5, 6, 7])
        assert np.shape(item["embedding"]) == (3, 128)
        with pytest.raises(openai.BadRequestError, match="--pooling"):
            vectors(server, "plum")
        assert server.post("/completion", prompt="plum", n_predict=1)["tokens_predicted"] == 1


def test_reranking_in_both_dialects(reranker):
    reply = reranker.post("/v1/rerank", query="plum", documents=TEXTS)
    ranked = [(result["index"], result["relevance_score"]) for result in reply["results"]]
    assert sorted(index for index, _ in ranked) == [0, 1, 2]
    assert ranked[0][1] > ranked[1][1] > ranked[2][1]
    assert reply["usage"]["prompt_tokens"] > 0
    best = reranker.post("/reranking", query="plum", texts=TEXTS, top_n=2, return_text=True)
    assert best == [{"index": at, "score": score, "text": TEXTS[at]} for at, score in ranked[:2]]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"documents": ["a"]}, "query"),
        ({"query": "a", "documents": ["a"], "lora": [{"id": 0}]}, "no adapter 0"),
        ({"query": "a", "documents": []}, "documents: there are none"),
        ({"query": "a", "documents": ["a", 1]}, "documents[1]"),
        ({"query": "a", "documents": ["a", "plum " * 5000]}, "documents[1]: the prompt"),
    ],
    ids=range(5),
)
def test_a_bad_ranking_is_named(reranker, body, cause):
    assert cause in error_of(reranker, "/rerank", **body)
