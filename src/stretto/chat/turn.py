"""A conversation, to all that its next turn needs: a prompt, constraints and a parser."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Any

from stretto.chat.abilities import template_abilities
from stretto.chat.attachments import MEDIA_MARKER
from stretto.chat.conversation import Conversation
from stretto.chat.enclosures import Enclosures
from stretto.chat.habits import Habits
from stretto.chat.history import Said, merged
from stretto.chat.media_reader import ANYONE, MediaReader, Sender
from stretto.chat.message_reader import MessageReader
from stretto.chat.named_templates import template_source
from stretto.chat.parts import Meaning
from stretto.chat.prefill import opened
from stretto.chat.prompts import Prompt, Prompts
from stretto.chat.rendering import rendered
from stretto.chat.replies.formats import CallFormat, ReplyStyle
from stretto.chat.replies.grammar import reply_grammar
from stretto.chat.replies.parser import Expected, ReplyParser
from stretto.chat.replies.values import is_json
from stretto.chat.template import CHATML, ChatTemplate
from stretto.core.constraints import Grammar, Reasoning
from stretto.core.errors import RequestError
from stretto.core.media import Placed
from stretto.core.serving import ChatSettings, ReasoningFormat
from stretto.engine.model import Model
from stretto.weights.tokenizer import any_of

_NOTHING = Said("assistant", "")
_DEEPEST_SCHEMA = 128


@dataclass(frozen=True)
class Turn:
    text: str
    tokens: list[int]
    grammar: Grammar | None
    reasoning: Reasoning | None
    preserved: frozenset[int]  # the control tokens that the parser must see
    prefill: str  # the beginning of the answer, which the prompt holds
    expected: Expected
    reasoning_format: ReasoningFormat
    remember: Callable[[Meaning, list[int]], None] | None = None  # takes the reply and its tokens
    media: Placed = ()

    @property
    def prompt(self) -> Prompt:
        return Prompt(self.tokens, self.media)

    def parser(self) -> ReplyParser:
        return ReplyParser(self.expected, thinks_aloud=self.reasoning_format == "none")


class Chat:
    def __init__(
        self,
        model: Model,
        prompts: Prompts,
        settings: ChatSettings,
        media: MediaReader | None = None,
    ) -> None:
        self._reader = MessageReader(prompts.disguise, media)
        self._prompts, self._settings, self._tokenizer = prompts, settings, model.tokenizer
        ends = self._tokenizer.bos, self._tokenizer.eos
        bos, eos = ("" if token is None else self._tokenizer.decode([token]) for token in ends)
        self.tool_template_source: str | None = None
        if settings.template:
            source = template_source(settings.template)
        else:
            source = model.file.get("tokenizer.chat_template", str, "")
            variant = model.file.get("tokenizer.chat_template.tool_use", str, "")
            source, self.tool_template_source = source or variant or CHATML, variant or None
        self.template = for_tools = ChatTemplate(source, bos, eos, settings.template_date)
        if self.tool_template_source:
            for_tools = ChatTemplate(self.tool_template_source, bos, eos, settings.template_date)
        marks = any_of(prompts.marks)
        self._habits = Habits(self.template, marks)
        self._tool_habits = Habits(for_tools, marks, with_tools=True)

    @cached_property
    def abilities(self) -> dict[str, bool]:
        """What the templates can express by themselves, before any repair."""
        plain, for_tools = map(template_abilities, (self.template, self._tool_habits.template))
        return {name: plain[name] or for_tools[name] for name in plain}

    @property
    def format_name(self) -> str:
        return self._tool_habits.calls.name

    def turn(self, conversation: Conversation, sender: Sender = ANYONE) -> Turn:
        self._check(conversation)
        functions, choice = conversation.declared_functions(), conversation.choice()
        schema = conversation.answer_schema()
        self._reader.read_media(conversation.messages, sender)
        habits = self._tool_habits if functions else self._habits
        style = habits.style
        uses_tools = functions or any(m.role == "tool" for m in conversation.messages)
        tags = self._tags(style, habits.calls if uses_tools else None)

        # Where reasoning is a message of its own, its tags could forge other messages.
        spared = () if style and style.resume else tags
        enclosures = Enclosures()
        messages = [self._reader.said(each, spared, enclosures) for each in conversation.messages]
        begun = self._take_beginning(messages, conversation)
        if schema is not None and not choice.is_required:  # the schema holds from the start
            begun = replace(begun, content="")
        opens_reply = conversation.add_generation_prompt or bool(
            conversation.continue_final_message
        )
        variables = self._variables(conversation) | {"add_generation_prompt": opens_reply}
        thinks = variables.get("enable_thinking") is not False
        tools = self._prompts.disguise.hide([function.declaration for function in functions])
        opening = opened(
            rendered(messages, tools, variables, habits, enclosures),
            begun,
            style if opens_reply else None,
            thinks=thinks,
            continues_thought=conversation.continue_final_message == "reasoning_content",
        )

        expected = Expected(
            style,
            tools={function.name: function.parameters for function in choice.functions},
            must_call=choice.is_required,
            schema=schema,
            is_thinking=opening.is_thinking,
            may_think=opening.may_think,
            is_begun=begun != _NOTHING,
        )
        if choice.functions:
            marker = habits.calls.marker
            expected = replace(
                expected,
                calls=habits.calls,
                is_parallel=self._is_parallel(conversation, is_named=choice.is_named),
                opened_call=marker if begun.content.rstrip().endswith(marker) else "",
            )
        reveal = self._prompts.disguise.reveal
        prefill = "" if opening.is_thinking else reveal(enclosures.shown(begun.content, ""))
        if expected.opened_call:
            prefill = prefill.rstrip().removesuffix(expected.opened_call)
        prompt = self._prompts.with_media(enclosures.pieces(opening.prompt), is_rendered=True)
        return Turn(
            reveal(enclosures.shown(opening.prompt, MEDIA_MARKER)),
            prompt.tokens,
            reply_grammar(expected, tags),
            self._reasoning(expected, conversation, thinks=thinks),
            frozenset((tags if choice.functions else self._tags(style, None)).values()),
            prefill,
            expected,
            conversation.reasoning_format or self._settings.reasoning_format,
            media=prompt.media,
        )

    def _check(self, conversation: Conversation) -> None:
        self._prompts.check_count(sum(len(m.tool_calls) or 1 for m in conversation.messages))
        self._prompts.check_length(_characters(conversation))
        for field, value in (
            ("chat_template_kwargs", conversation.chat_template_kwargs),
            ("response_format", conversation.response_format),
            ("tools", [function.parameters for function in conversation.declared_functions()]),
        ):
            if not is_json(value, _DEEPEST_SCHEMA):
                problem = f"expected JSON that nests at most {_DEEPEST_SCHEMA} deep"
                raise RequestError(field, problem)

    def _tags(self, style: ReplyStyle | None, calls: CallFormat | None) -> dict[str, int]:
        """The control tokens in the tags of reasoning and calls."""
        shapes = [style.start, style.end, *style.framing] if style else []
        text = " ".join(shapes + (calls.shapes if calls else []))
        tokens, ends = self._tokenizer.control_tokens, self._tokenizer.end_tokens
        found = self._tokenizer.control_pattern.findall(text)
        return {tag: tokens[tag] for tag in found if tokens[tag] not in ends}

    def _take_beginning(self, messages: list[Said], conversation: Conversation) -> Said:
        """Trailing assistant messages are the beginning of the reply, unless they made calls."""
        by_default = self._settings.prefill_assistant and conversation.add_generation_prompt
        trailing = list(takewhile(lambda message: message.role == "assistant", reversed(messages)))
        if not (trailing and (by_default or conversation.continue_final_message)):
            return _NOTHING
        if any(message.calls for message in trailing):
            return _NOTHING
        del messages[-len(trailing) :]
        return replace(merged(trailing[::-1]), name="")

    def _variables(self, conversation: Conversation) -> dict[str, Any]:
        """The request's settings lie over the flags', and in each a variable over a field."""
        settings, variables = self._settings, dict[str, Any]()
        for thinks, effort, given in (
            (settings.reasoning, settings.reasoning_effort, settings.template_variables),
            (None, conversation.reasoning_effort, conversation.chat_template_kwargs),
        ):
            if effort and effort != "none":
                variables["reasoning_effort"] = effort
            if effort and thinks is None:
                thinks = effort != "none"
            if given.get("enable_thinking") is not None:
                thinks = given["enable_thinking"]
            if thinks is not None:  # the second is Granite's and DeepSeek's name for it
                variables["enable_thinking"] = variables["thinking"] = thinks
            variables |= {name: value for name, value in given.items() if value is not None}
        hidden: dict[str, Any] = self._prompts.disguise.hide(variables)
        return hidden

    def _is_parallel(self, conversation: Conversation, *, is_named: bool) -> bool:
        if conversation.parallel_tool_calls is not None:
            return conversation.parallel_tool_calls
        if is_named or conversation.functions:
            return False
        if self._settings.parallel_tool_calls is not None:
            return self._settings.parallel_tool_calls
        habits = self._tool_habits
        return habits.renders_parallel_calls if habits.renders_calls else habits.lists_tools

    def _reasoning(
        self, expected: Expected, conversation: Conversation, *, thinks: bool
    ) -> Reasoning | None:
        if not (style := expected.style):
            return None
        settings, budget = self._settings, conversation.thinking_budget_tokens
        budget = settings.reasoning_budget if budget < 0 else budget
        message = settings.reasoning_budget_message if thinks else ""
        is_open = expected.is_thinking
        return Reasoning(style.start, (style.end,), is_open, budget if thinks else 0, message)


def _characters(conversation: Conversation) -> int:
    values: list[Any] = [function.declaration for function in conversation.declared_functions()]
    for message in conversation.messages:
        values += message.content, message.reasoning_content, *message.attachments
        values += (value for call in message.tool_calls for value in (call.name, call.arguments))
    count = 0
    while values:
        value = values.pop()
        if isinstance(value, dict):
            values += *value, *value.values()
        elif isinstance(value, list):
            values += value
        else:
            count += len(value) if isinstance(value, str) else 1
    return count
