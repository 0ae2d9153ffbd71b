"""The commands, as a person runs them."""

import json
import socket

import pytest
from support.models import FIXTURE, TINY
from support.server import run_stretto, serving

import stretto


def one_line_of(result):
    assert result.returncode != 0
    (line,) = result.stderr.splitlines()
    return line


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["serve", "--port", 0, "-m", "absent.gguf"], "absent.gguf does not exist"),
        (["serve", "--port", 0, "-m", "maker/model"], "use -hf"),
        (["serve", "--port", 0, "-m", FIXTURE], "no config.json"),
        (["serve", "--port", 0, "-m", FIXTURE / "hf/model.safetensors"], "name its folder"),
        (["serve", "--port", 0, "-m", TINY, "-c", 2**31 - 1], "of memory"),
        (["serve", "-m", TINY, "-ctk", "q3"], "-ctk"),
        (["serve", "-m", TINY, "--api-key", ""], "--api-key: must not be empty"),
        (["chat", "-m", TINY, "--temp", "nan"], "--temp"),
        (["serve", "-m", "absent.gguf", "--repeat-penalty", 0], "--repeat-penalty"),
        (["serve", "-m", "absent.gguf", "--ssl-cert-file", TINY], "--ssl-cert-file"),
        (["serve", "-m", TINY, "--log-file", FIXTURE], "--log-file"),
        (["convert", "x" * 300], "too long"),
        (["convert", "maker/model:Q8_0"], "--outtype"),
        (["convert", "absent"], "not a folder"),
        (["convert", FIXTURE / "hf", "--outfile", FIXTURE], "is a folder"),
    ],
)
def test_a_mistake_gets_one_line(arguments, cause):
    assert cause in one_line_of(run_stretto(*arguments))


def test_a_port_in_use():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        line = one_line_of(run_stretto("serve", "-m", TINY, "--port", taken.getsockname()[1]))
    assert "in use" in line
    assert "--port" in line


def test_a_converted_file_and_its_folder_give_the_same_reply(tmp_path):
    target = tmp_path / "new folder" / "tiny"
    assert run_stretto("convert", FIXTURE / "hf", "--outfile", target).returncode == 0
    with serving("-m", FIXTURE / "hf") as server, stretto.LLM(target) as llm:
        reply = server.post("/completion", prompt="Once", seed=1, n_predict=20)
        assert reply["content"] == llm.complete("Once", seed=1, max_tokens=20).text


def test_chat_remembers_the_conversation_until_it_is_cleared():
    def replies(*lines):
        result = run_stretto("chat", "-m", TINY, "--temp", 0, "-n", 12, input="\n".join(lines))
        assert result.returncode == 0, result.stderr
        return result.stdout

    one, two = replies("one"), replies("two")
    assert replies("one", "/clear", "two", "/exit", "three") == one + two
    assert replies("one", "two").removeprefix(one) != two


def test_chat_takes_a_template_and_a_grammar(tmp_path):
    (tmp_path / "template").write_text("{{ messages[-1].content }}")
    flags = "--chat-template-file", tmp_path / "template", "--temp", 0, "-n", 8, "-t", 1
    with stretto.LLM(TINY, threads=1) as llm:
        expected = llm.complete("Once", temperature=0, max_tokens=8, grammar="root ::= [a-z]+").text
    result = run_stretto("chat", "-m", TINY, *flags, "--grammar", "root ::= [a-z]+", input="Once")
    assert result.stdout == f"{expected}\n", result.stderr


def test_bench():
    report = json.loads(run_stretto("bench", "-m", TINY, "-r", 1, "-t", 1, "--json").stdout)
    assert list(report["results"]) == ["prefill", "decode", "deep", "parallel"]
    assert report["threads"] == 1
    assert all(result["tokens_per_second"] > 0 for result in report["results"].values())
    table = run_stretto("bench", "-m", TINY, "-r", 1, "-c", 256).stdout
    assert "of bandwidth" in table
    assert "decode" in table
    assert "deep" not in table
