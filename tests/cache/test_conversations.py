"""On models whose state cannot be cut short, only a changed message and its sequel are read."""

import random

import pytest
from support.engines import ChatOptions, ask, running
from support.fixtures import converted

from stretto.core.serving import ChatSettings, ServingSettings

CHATML = """\
{%- for m in messages %}<|im_start|>{{ m.role }}
{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif -%}
{{ m.content }}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
PLAIN = """\
{%- for m in messages %}### {{ m.role }}:
{% if m.reasoning_content %}({{ m.reasoning_content }}) {% endif %}{{ m.content }}
{% endfor %}{% if add_generation_prompt %}### assistant:
{% endif %}"""


def said(role, seed, **more):
    words = random.Random(seed).choices(["red", "jar", "on", "the", "shelf", "nine"], k=40)
    return {"role": role, "content": " ".join(words), **more}


HISTORY = [
    said("system", 0),
    said("user", 1),
    said("assistant", 2, reasoning_content="Count them one by one."),
    said("user", 3),
    said("assistant", 4),
    said("user", 5),
]
CHANGES = {
    "an edit": (3, HISTORY[3] | {"content": HISTORY[3]["content"][:-9] + " or ten"}),
    "an edit of the first": (1, said("user", 9)),
    "dropped reasoning": (2, said("assistant", 2)),
    "another last question": (5, said("user", 8)),
}


@pytest.fixture(params=["qwen35", "gemma3", "gemma4"])
def path(request):
    return converted(request.param)


def start(path, folder, template=CHATML):
    return running(path, folder, ServingSettings(chat=ChatSettings(template=template)))


def tokens_before(service, messages, index):
    """Of the messages before that one, by the template itself."""
    given = {"messages": messages[:index], "add_generation_prompt": False}
    rendered = service.chat.template.render(given)
    return len(service.prompts.with_media([rendered], is_rendered=True).tokens)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("template", [CHATML, PLAIN], ids=["chatml", "plain"])
def test_only_the_changed_message_and_what_follows_is_read(path, template, restarts, tmp_path):
    with start(path, tmp_path, template) as service:
        ask(service, HISTORY)
        if not restarts:
            return check_changes(service, template)
    with start(path, tmp_path, template) as service:
        return check_changes(service, template)


def check_changes(service, template):
    for name, (index, message) in CHANGES.items():
        changed = [*HISTORY[:index], message, *HISTORY[index + 1 :]]
        answer = ask(service, changed)
        # Without control tokens, the line break that ends a text counts as the next one's.
        assert answer.cached >= tokens_before(service, changed, index) - (template == PLAIN), name
        assert answer.bits == ask(service, changed, cache_prompt=False).bits


def test_an_interrupted_reply_costs_at_most_itself(path):
    with start(path, None) as service:
        whole = ask(service, HISTORY, max_tokens=60)
        received = {"role": "assistant", "content": whole.text[: len(whole.text) // 2]}
        answer = ask(service, messages := [*HISTORY, received, said("user", 7)])
        assert answer.cached >= tokens_before(service, messages, len(HISTORY))


def test_after_a_restart_nothing_is_read_again(path, tmp_path):
    with start(path, tmp_path) as service:
        before = ask(service, HISTORY)
        prompt = service.engine.status.contents["", 0].tokens
    with start(path, tmp_path) as service:
        assert ask(service, [*prompt, 1, 2]).cached == len(prompt)
        after = ask(service, HISTORY)
        assert (after.bits, after.cached) == (before.bits, before.usage.prompt_tokens - 1)
        assert service.engine.status.totals.disk_tokens >= len(prompt)


def test_without_control_tokens_an_edited_result_does_not_cost_the_call_before_it(path):
    template = PLAIN.replace("{{ m.content }}", "{{ m.content }}{{ m.tool_calls or '' }}")
    call = {"id": "1", "function": {"name": "read", "arguments": said("user", 6)}}
    asked = [said("user", 1), {"role": "assistant", "tool_calls": [call]}]
    with start(path, None, template) as service:
        ask(service, [*asked, said("tool", 2, tool_call_id="1")])
        answer = ask(service, edited := [*asked, said("tool", 3, tool_call_id="1")])
        options = ChatOptions.parse({"messages": edited})
        read = service.model.tokenizer.decode(service.chat.turn(options).tokens[answer.cached :])
    assert call["function"]["arguments"]["content"][-20:] not in read
