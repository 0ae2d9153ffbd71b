"""Reply memory replaces a reply's own tokens, and nothing else of the prompt."""

import pytest
from support.engines import ChatOptions, running
from support.models import TINY

from stretto.chat.parts import Meaning
from stretto.core.serving import ChatSettings, ServingSettings

# Like GLM's: a reply has no end token of its own, and the next user's header is one.
OPEN_ENDED = """\
{%- for m in messages %}
{%- if m.role == "user" %}<|endoftext|>{% else %}<|im_start|>{% endif %}{{ m.role }}
{{ m.content | trim }}{% for call in m.tool_calls or [] %}({{ call.function.name }}){% endfor %}
{%- endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
QUESTION = {"role": "user", "content": "What is in it?"}
REPLY = {"role": "assistant", "content": "Beans."}
WRITTEN = "Beans.  "


@pytest.fixture(scope="module")
def prompt_for():
    serving = ServingSettings(chat=ChatSettings(template=OPEN_ENDED), reply_memory=True)
    with running(TINY, serving=serving) as service:

        def turn(messages):
            options = ChatOptions.parse({"messages": messages})
            return service.reply_memory.applied(service.chat.turn(options), options.messages, "")

        tokenizer = service.model.tokenizer
        turn([QUESTION]).remember(Meaning(WRITTEN, "", []), tokenizer.encode(WRITTEN))
        yield lambda *messages: tokenizer.decode(turn([QUESTION, REPLY, *messages]).tokens)


def test_the_next_header_may_be_what_ends_a_reply(prompt_for):
    assert WRITTEN in prompt_for(QUESTION | {"content": "Beans."})


@pytest.mark.parametrize(
    "between",
    [
        {"role": "system", "content": "reconsider"},
        {"role": "assistant", "content": "reconsider"},
        {"role": "assistant", "tool_calls": [{"function": {"name": "reconsider"}}]},
    ],
)
def test_a_message_between_a_reply_and_the_next_end_token_is_kept(prompt_for, between):
    assert "reconsider" in prompt_for(between, QUESTION)
