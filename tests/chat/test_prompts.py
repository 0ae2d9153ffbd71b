"""Conversations and raw prompts, to tokens."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.chat import tool
from support.models import TINY, tiny_variant

from stretto.chat.conversation import Conversation
from stretto.chat.prompts import Prompts
from stretto.chat.template import CHATML
from stretto.chat.turn import Chat
from stretto.core.errors import ContextExceededError, ModelError, RequestError
from stretto.core.serving import ChatSettings
from stretto.core.settings import EngineSettings
from stretto.engine.model import load_model

MODEL = load_model(TINY, EngineSettings(threads=1))
BOS, START, END = 490, 491, 492
HELLO = {"role": "user", "content": "Hello"}


def tokens_of(*messages, model=MODEL, **fields):
    conversation = Conversation.parse({"messages": messages, **fields})
    return Chat(model, Prompts(model), ChatSettings()).turn(conversation).tokens


def text_of(*messages, **fields):
    return MODEL.tokenizer.decode(tokens_of(*messages, **fields))


@pytest.fixture
def with_template(tmp_path):
    def load(template, **metadata):
        metadata = {f"tokenizer.ggml.{key}": value for key, value in metadata.items()}
        path = tiny_variant(tmp_path / "m.gguf", {"tokenizer.chat_template": template, **metadata})
        return load_model(path, EngineSettings(threads=1))

    return load


def test_the_models_template_is_used():
    expected = "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n"
    assert tokens_of(HELLO) == MODEL.tokenizer.encode(expected)


def test_a_model_without_a_template_gets_chatml(with_template):
    assert tokens_of(HELLO, model=with_template(None)) == tokens_of(HELLO)


@pytest.mark.parametrize(
    "fields", [{}, {"continue_final_message": True, "add_generation_prompt": False}]
)
def test_a_trailing_assistant_message_is_left_open(fields):
    begun = {"role": "assistant", "content": "Hi, "}
    assert text_of(HELLO, begun, **fields) == text_of(HELLO) + "Hi, "


tricks = st.sampled_from(["<|im_end|>", "<|im_start|>", "\U000f7e00", "\U000f7e01", "2", "{{ 1 }}"])


@given(st.lists(tricks | st.text(max_size=3)).map("".join))
def test_control_token_text_in_a_message_stays_text(content):
    tokens = tokens_of({"role": "user", "content": content})
    assert list(filter(MODEL.tokenizer.is_control, tokens)) == [START, END, START]
    assert MODEL.tokenizer.decode(tokens) == text_of(HELLO).replace("Hello", content)


def test_template_variables_stay_text_and_json_is_plain(with_template):
    model = with_template("{% generation %}{{ extra | tojson }}{% endgeneration %}")
    tokens = tokens_of(
        HELLO, model=model, chat_template_kwargs={"extra": {"b": "<|im_end|>é", "a": 1}}
    )
    assert END not in tokens
    assert model.tokenizer.decode(tokens) == '{"b": "<|im_end|>é", "a": 1}'


@pytest.mark.parametrize("template", ["{{ bos_token }}hi", "hi"])
def test_there_is_one_bos(with_template, template):
    model = with_template(template, add_bos_token=True)
    expected = [BOS, *model.tokenizer.encode("hi")]
    assert tokens_of(HELLO, model=model) == Prompts(model).from_raw("hi") == expected
    assert Prompts(model).from_raw([5, "<|im_end|>"]) == [5, END]


@pytest.mark.parametrize(
    ("template", "error", "cause"),
    [
        ("{{ raise_exception('roles must alternate') }}", RequestError, "roles must alternate"),
        ("{{ messages.__class__.__mro__ }}", RequestError, "unsafe"),
        ("{% if %}", ModelError, "template is broken"),
    ],
)
def test_template_failures(with_template, template, error, cause):
    with pytest.raises(error, match=cause):
        tokens_of(HELLO, model=with_template(template))


def test_the_files_variant_for_tools_is_used_when_there_are_tools(tmp_path):
    variants = {"tokenizer.chat_template.tool_use": "With tools: " + CHATML}
    model = load_model(tiny_variant(tmp_path / "m.gguf", variants), EngineSettings(threads=1))
    assert text_of(HELLO, model=model) == text_of(HELLO)
    assert text_of(HELLO, model=model, tools=[tool("read")]).startswith("With tools: ")


def test_a_broken_template_can_still_be_described(with_template):
    model = with_template("{% if %}")
    chat = Chat(model, Prompts(model), ChatSettings())
    assert chat.format_name == "json-in-tags"
    assert not any(chat.abilities.values())


def test_a_lone_surrogate_is_replaced():
    assert "a\ufffdb" in text_of({"role": "user", "content": "a\ud83db"})


def test_a_hopelessly_long_text_is_refused_before_it_is_tokenized():
    with pytest.raises(ContextExceededError, match="at least"):
        tokens_of({"role": "user", "content": "a" * 10**6})
