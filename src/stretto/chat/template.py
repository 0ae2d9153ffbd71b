"""A model's Jinja chat template, sandboxed, with what transformers and llama-server give it."""

import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, time
from functools import cached_property
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from stretto.core.errors import ModelError, RequestError, first_line

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


class ChatTemplate:
    def __init__(
        self, source: str, bos_token: str, eos_token: str, day: date | None = None
    ) -> None:
        self.source, self.bos_token, self.eos_token = source, bos_token, eos_token
        self._pinned_time = datetime.combine(day, time()) if day else None

    def render(self, variables: dict[str, Any]) -> str:
        template, variables = self._compiled, self._usual_variables() | variables
        try:
            # Some templates count on transformers' None, and others on llama.cpp's undefined.
            with suppress(TypeError, jinja2.UndefinedError):
                return template.render({"tools": None, "documents": None} | variables)
            # FireFunction's needs the tools as text. In others, defining that would list them.
            functions = _to_json(tools, indent=2) if (tools := variables.get("tools")) else ""
            return template.render({"functions": functions} | variables)
        except Exception as error:  # a template is a program, and can fail in any way
            problem = f"the model's chat template refuses them: {first_line(error)}"
            raise RequestError("messages", problem) from None

    def _usual_variables(self) -> dict[str, Any]:
        now = self._pinned_time or datetime.now()
        return {
            "bos_token": self.bos_token,
            "eos_token": self.eos_token,
            "enable_thinking": True,
            "strftime_now": lambda form: now.strftime(form),
            "date_string": now.strftime("%d %b %Y"),
            "datetime": now.strftime("%b %d %Y"),
        }

    @cached_property
    def _compiled(self) -> jinja2.Template:
        """On first use, so that a model with a broken template still completes raw prompts."""
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
        )
        environment.filters |= {"tojson": _to_json, "from_json": json.loads}
        try:
            tree = environment.parse(self.source)
            _end_finished_searches(tree)
            return environment.from_string(tree, {"raise_exception": _raise})
        except (jinja2.TemplateError, RecursionError, SyntaxError) as error:
            raise ModelError(
                f"the model's chat template is broken ({first_line(error)}); use /completion"
            ) from None


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's text for training, and changes nothing."""

    tags = {"generation"}  # noqa: RUF012 (declared so by Jinja)

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _end_finished_searches(tree: nodes.Template) -> None:
    """Gives a `break` to each loop over a range that only idles once a flag is set.

    Gemma 4's template looks for each message's neighbours so, in time that grows with their square.
    """
    for loop in tree.find_all(nodes.For):
        match loop:
            case nodes.For(
                target=nodes.Name(name=counter),
                iter=nodes.Call(node=nodes.Name(name="range")),
                body=[nodes.If() as guard],
                else_=[],
            ):
                match guard:
                    case nodes.If(test=nodes.Not(node=flag), elif_=[], else_=[]):
                        idle_branch = guard.else_
                    case nodes.If(test=flag, body=[]):
                        idle_branch = guard.body
                    case _:
                        continue
                match flag:
                    case nodes.Getattr(node=nodes.Name(name=name)) if name not in (counter, "loop"):
                        idle_branch.append(nodes.Break())


def _to_json(value: Any, ensure_ascii: bool = False, indent: Any = None, **options: Any) -> str:
    """Jinja's own filter sorts keys and escapes HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, default=_listed, **options)


def _listed(value: Any) -> list[Any]:
    """Templates that were written for llama.cpp take the result of `map` for a list."""
    if not isinstance(value, Iterator):
        raise TypeError(f"{type(value).__name__} cannot be written as JSON")
    return list(value)


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
