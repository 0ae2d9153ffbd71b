import json

import pytest
from support.adapters import random_lora
from support.fixtures import converted
from support.models import TINY, tiny_variant

from stretto.chat.abilities import template_abilities
from stretto.chat.template import CHATML, ChatTemplate
from stretto.cli.flags.parser import parse
from stretto.cli.inspect import run
from stretto.core.errors import ModelError
from stretto.core.settings import EngineSettings
from stretto.engine.model import load_model

ABLE = """
{{ tools | tojson if tools }}
{% for m in messages %}{{ m.content }}{{ m.reasoning_content }}
{% if m.tool_calls %}{{ m.tool_calls[0].function.name }}{% endif %}{% endfor %}
{{ "<think>" if enable_thinking }}
"""


@pytest.fixture
def inspect(capsys):
    def inspect(*arguments):
        run(parse(["inspect", *map(str, arguments)], {}))
        return capsys.readouterr().out

    return inspect


def test_it_describes_the_model(inspect):
    lines = dict(line.split(maxsplit=1) for line in inspect(TINY, "-c", 2048).splitlines())
    assert (lines["family"], lines["context"]) == ("llama", "4096 tokens")
    assert lines["template"] == "chat, system messages"
    assert "BF16" in lines["formats"]
    assert "with -c 2048" in lines["memory"]


@pytest.mark.parametrize("name", ["qwen2", "gemma3", "qwen35moe"])
def test_the_cache_is_what_the_engine_reserves(inspect, name):
    report = json.loads(inspect("-m", converted(name), "-c", 999, "-ctk", "q8_0", "--json"))
    model = load_model(converted(name), EngineSettings(999, cache_type_k="q8_0", cache_ram=0))
    assert report["memory"]["cache"] == model.layout.bytes_of(model.capacity)
    assert report["memory"]["weights"] == model.file.size


def test_a_broken_template_is_reported(inspect, tmp_path):
    path = tiny_variant(tmp_path / "model.gguf", {"tokenizer.chat_template": "{% if"})
    assert "fails to render" in inspect(path)


def test_an_adapter_for_another_model_is_refused(inspect, tmp_path):
    with pytest.raises(ModelError, match=r"tensor \S+\.weight"):
        inspect(TINY, "--lora", random_lora(tmp_path / "lora.gguf", converted("qwen2")))


def test_abilities_are_found_by_rendering():
    def able(source):
        abilities = template_abilities(ChatTemplate(source, "", ""))
        return {name for name, holds in abilities.items() if holds}

    assert able(CHATML) == {"chat", "system_messages"}
    assert able(ABLE) == able(CHATML) | {"tools", "tool_calls", "reasoning", "enable_thinking"}
