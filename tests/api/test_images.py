"""Images and video in each dialect, through the real server and the SDKs."""

import struct
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
import openai
import pytest
from support import vision
from support.attachments import data_uri, encoded, image, mp4, png, text
from support.chat import assistant, user
from support.engines import ChatOptions, running
from support.server import serving

from stretto.core.errors import RequestError

QUESTION = text("What is it?")
GREEDY = {"temperature": 0, "ignore_eos": True}


@pytest.fixture(scope="module")
def seeing(tmp_path_factory):
    folder = tmp_path_factory.mktemp("media")
    (folder / "a b.png").write_bytes(png())
    model = "-m", vision.language("qwen35"), "--mmproj", vision.projector("qwen35")
    flags = "--media-path", folder, "--allow-private-media", "--embeddings"
    with serving(*model, *flags, "-c", 2048, "-t", 1, "--chat-template", "chatml") as server:
        yield server


class Host(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/slow":
            self.server.arrived.release()
            self.server.may_answer.wait(60)
        self.send_response(404 if self.path == "/gone" else 200)
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def host(monkeypatch):
    monkeypatch.setattr(ThreadingHTTPServer, "request_queue_size", 128)
    with ThreadingHTTPServer(("127.0.0.1", 0), Host) as server:
        server.url, server.body = f"http://127.0.0.1:{server.server_port}", png()
        server.arrived, server.may_answer = threading.Semaphore(0), threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.may_answer.set()
        server.shutdown()


def chat(server, *parts):
    return server.openai.chat.completions.create(
        model="any", messages=[user(list(parts))], max_tokens=4, logprobs=True, extra_body=GREEDY
    )


def bits(server, *parts):
    return [each.logprob for each in chat(server, *parts).choices[0].logprobs.content]


def block(data):
    source = {"type": "base64", "media_type": "image/png", "data": encoded(data)}
    return {"type": "image", "source": source}


def input_image(data):
    return {"type": "input_image", "image_url": data_uri(data), "detail": "auto"}


def test_the_server_says_what_it_reads(seeing, server):
    for each, sees in (seeing, True), (server, False):
        modalities = each.http.get("/props").json()["modalities"]
        assert modalities == {"vision": sees, "video": sees, "audio": False}
        (model,) = each.http.get("/v1/models").json()["models"]
        assert ("multimodal" in model["capabilities"]) == sees


def test_every_source_gives_the_same_reply_and_another_picture_does_not(seeing, host):
    expected = bits(seeing, image(), QUESTION)
    for url in encoded(png()), f"{host.url}/a.png", "file://a%20b.png":
        assert bits(seeing, image(url), QUESTION) == expected
    host.body = png(1)
    assert bits(seeing, image(f"{host.url}/a.png"), QUESTION) == bits(seeing, image(1), QUESTION)
    assert bits(seeing, image(1), QUESTION) != expected


def test_every_dialect_gives_the_same_prompt(seeing):
    reply = chat(seeing, image(2), QUESTION)
    answer, length = reply.choices[0].message.content, reply.usage.prompt_tokens

    asked = {"model": "any", "messages": [user([block(png(2)), QUESTION])]}
    message = seeing.anthropic.messages.create(**asked, max_tokens=4, extra_body=GREEDY)
    assert message.content[0].text == answer
    assert seeing.anthropic.messages.count_tokens(**asked).input_tokens == length

    items = [user([input_image(png(2)), QUESTION | {"type": "input_text"}])]
    response = seeing.openai.responses.create(input=items, max_output_tokens=4, extra_body=GREEDY)
    assert (response.output_text, response.usage.input_tokens) == (answer, length)

    rendered = seeing.post("/apply-template", messages=[user([image(2), QUESTION])])["prompt"]
    assert seeing.http.get("/props").json()["media_marker"] + "What is it?" in rendered
    prompt = {"prompt_string": rendered, "multimodal_data": [encoded(png(2))]}
    raw = seeing.post("/completion", prompt=prompt, n_predict=4, **GREEDY)
    assert (raw["content"], raw["tokens_evaluated"]) == (answer, length)


def test_a_second_question_reads_only_itself(seeing):
    first = chat(seeing, image(3), text("A")).usage.prompt_tokens
    closing = len(
        seeing.post("/tokenize", content="A<|im_end|>\n<|im_start|>assistant\n")["tokens"]
    )
    second = chat(seeing, image(3), text("Which one?")).usage
    assert second.prompt_tokens_details.cached_tokens == first - closing


def test_a_system_prompt_moves_the_media(seeing):
    def ask(opening, **more):
        prompt = {"prompt_string": f"{opening}<__media__>So", "multimodal_data": [encoded(png())]}
        reply = seeing.post("/completion", prompt=prompt, n_predict=2, n_probs=1, **GREEDY, **more)
        return reply["completion_probabilities"]

    assert ask("", system_prompt="Be brief.") == ask("Be brief.")


def test_a_video_in_a_message_and_in_a_raw_prompt(seeing):
    data = encoded(mp4(8))
    part = {"type": "video_url", "video_url": {"url": f"data:video/mp4;base64,{data}"}}
    reply = chat(seeing, part)
    assert reply.usage.prompt_tokens > chat(seeing, image()).usage.prompt_tokens
    rendered = seeing.post("/apply-template", messages=[user([part])])["prompt"]
    prompt = {"prompt_string": rendered, "multimodal_data": [data]}
    raw = seeing.post("/completion", prompt=prompt, n_predict=4, **GREEDY)
    assert raw["content"] == reply.choices[0].message.content
    assert raw["tokens_evaluated"] == reply.usage.prompt_tokens


def test_images_in_tool_results_and_stored_responses(seeing):
    cost = chat(seeing, image(), image()).usage.prompt_tokens
    cost -= chat(seeing, image()).usage.prompt_tokens
    calling = assistant([{"type": "tool_use", "id": "a", "name": "look", "input": {}}])

    def message(count):
        answered = {"type": "tool_result", "tool_use_id": "a", "content": [block(png())] * count}
        body = {"model": "any", "messages": [user("Look"), calling, user([answered])]}
        return seeing.anthropic.messages.count_tokens(**body).input_tokens

    def response(count):
        output = {"type": "function_call_output", "call_id": "a"}
        items = [user("Look"), output | {"output": [input_image(png())] * count}]
        first = seeing.openai.responses.create(input=items, max_output_tokens=0)
        later = {"input": "And?", "previous_response_id": first.id}
        return seeing.post("/v1/responses/input_tokens", **later)["input_tokens"]

    assert message(2) - message(1) == response(2) - response(1) == cost


def test_an_error_names_the_item_in_the_callers_dialect(seeing):
    with pytest.raises(openai.BadRequestError, match=r"messages\[0\].content\[1\]: .*corrupt"):
        chat(seeing, QUESTION, image(b"none"))
    with pytest.raises(anthropic.BadRequestError, match=r"messages\[0\].content\[2\]: .*corrupt"):
        seeing.anthropic.messages.count_tokens(
            model="any", system="Hi", messages=[user([{"type": "odd"}, QUESTION, block(b"none")])]
        )
    with pytest.raises(openai.BadRequestError, match=r"input\[1\].content\[0\]: expected a URL"):
        items = [user("Hi"), user([{"type": "input_image", "file_id": "a"}])]
        seeing.openai.responses.create(instructions="Hi", input=items)
    for sources, problem in (
        ([encoded(png()), "AAAA"], "prompt[1].multimodal_data[1]: the file is corrupt"),
        ([encoded(png())], "prompt[1]: prompt_string has 2 of the marker"),
    ):
        prompt = ["Hi", {"prompt_string": "<__media__>" * 2, "multimodal_data": sources}]
        refusal = seeing.http.post("/completion", json={"prompt": prompt})
        assert refusal.json()["error"]["message"].startswith(problem)


def test_limits_and_refusals(seeing, server, host):
    header = b"IHDR" + struct.pack(">II5B", 10_000, 9_000, 8, 2, 0, 0, 0)
    bomb = png()[:12] + header + struct.pack(">I", zlib.crc32(header)) + png()[33:]
    for asked, parts, problem in (
        (seeing, [image(bomb)], "limit is 80 million pixels"),
        (seeing, [image("AAAA")] * 501, r"content\[500\]: .*501 images .* limit is 500"),
        (seeing, [image(f"{host.url}/gone")], "404"),
        (seeing, [{"type": "image", "image": str(vision.checkpoint("qwen35"))}], r"content\[0\]"),
        (server, [image()], "reads only text.*--mmproj"),
    ):
        with pytest.raises(openai.BadRequestError, match=problem):
            chat(asked, *parts)
    for given in {"prompt_string": "<__media__>", "multimodal_data": ["AAAA"]}, [image()]:
        refusal = seeing.http.post("/embedding", json={"content": given})
        assert "only text can be embedded" in refusal.json()["error"]["message"]


def test_truncation_drops_images_past_the_limit(seeing):
    items = [user([input_image(b"none")])] * 520 + [user([input_image(png())])]
    reply = seeing.openai.responses.create(input=items, truncation="auto", max_output_tokens=1)
    assert 1024 < reply.usage.input_tokens < 2048


def test_a_body_may_be_larger_with_a_projector(seeing):
    assert seeing.http.post("/tokenize", content=b"{}" + b" " * (33 << 20)).status_code == 200


def test_slow_hosts_hold_up_no_other_call(seeing, host):
    def count(part):
        return seeing.post("/v1/chat/completions/input_tokens", messages=[user([part])])

    with ThreadPoolExecutor(70) as callers:  # more than the server's threads for calls
        slow = [callers.submit(count, image(f"{host.url}/slow")) for _ in range(70)]
        assert all(host.arrived.acquire(timeout=30) for _ in range(32))
        expected = count(image(77))
        assert chat(seeing, QUESTION).usage.completion_tokens == 4
        assert not any(each.done() for each in slow)
        host.may_answer.set()
        assert all(each.result() == expected for each in slow)


def test_without_their_flags_private_addresses_and_files_are_refused(host):
    with running(vision.language("qwen35"), projector=str(vision.projector("qwen35"))) as service:
        for url, flag in (host.url, "--allow-private-media"), ("file://a.png", "--media-path"):
            with pytest.raises(RequestError, match=flag):
                service.chat.turn(ChatOptions.parse({"messages": [user([image(url)])]}))
