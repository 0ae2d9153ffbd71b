"""The end of a prompt: how the reply is opened, and what it already says."""

from typing import NamedTuple

from stretto.chat.history import Said
from stretto.chat.replies.formats import ReplyStyle


class Opening(NamedTuple):
    prompt: str
    is_thinking: bool = False
    may_think: bool = False


def opened(
    prompt: str, begun: Said, style: ReplyStyle | None, *, thinks: bool, continues_thought: bool
) -> Opening:
    """`prompt` ends as the template opens a reply, and `begun` is what the reply says so far."""
    content, reasoning = begun.content, begun.reasoning
    if style is None:
        return Opening(prompt + content)
    if content.lstrip().startswith(style.start):  # reasoning that the caller wrote with its tags
        prompt = _without_reasoning(prompt, style) + content
        return Opening(prompt, is_thinking=style.end not in content)

    is_open = prompt.rstrip().endswith(style.start)
    if reasoning:
        if not is_open:
            prompt = _without_reasoning(prompt, style) + style.start + style.padding
        prompt, is_open = prompt + reasoning, True
        if continues_thought or not content:
            return Opening(prompt, is_thinking=True)
    if is_open and (content or not thinks):
        prompt += style.padding + style.end + style.padding * 2 + style.resume
        is_open = False
    if content:
        return Opening(prompt + style.answer_start + content)
    is_closed = prompt.rstrip().endswith(style.end)
    return Opening(prompt, is_open, may_think=not (is_open or is_closed))


def _without_reasoning(prompt: str, style: ReplyStyle) -> str:
    """Less the start tag, or the empty reasoning, with which a template may open a reply."""
    bare = prompt.rstrip()
    if bare.endswith(style.end):
        prompt = bare.removesuffix(style.end)
        bare = prompt.rstrip()
    return bare.removesuffix(style.start) if bare.endswith(style.start) else prompt
