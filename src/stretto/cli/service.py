"""From flags to a running model."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import cast

from stretto.chat.named_templates import template_source
from stretto.chat.options import Options
from stretto.chat.service import Service
from stretto.chat.template import ChatTemplate
from stretto.cli.flags.parser import Given, UsageError
from stretto.cli.loading import model_path, projector_path
from stretto.cli.locking import lock_if_asked
from stretto.cli.settings import engine_settings, serving_settings
from stretto.cli.startup import long_lived_objects
from stretto.core.errors import ModelError, RequestError, first_line
from stretto.sampling.gbnf import gbnf_to_lark
from stretto.sampling.schema import schema_to_lark
from stretto.weights.locate_voice import is_piper_voice
from stretto.weights.tokenizer import Tokenizer


class _AnyVocabulary:
    """Has every token that a grammar names, until the model's own is there to ask."""

    end_tokens: frozenset[int] = frozenset()

    def encode(self, text: str) -> list[int]:
        return [0]


def prepare_service(given: Given) -> Callable[..., Service]:
    """Checks now what needs no model, since that may take minutes to fetch and load."""
    engine, serving = engine_settings(given), serving_settings(given)
    with _blaming_flags(given):
        if serving.defaults:
            _check_grammar(Options.parse(dict(serving.defaults)))
        if serving.chat.template:
            _check_template(template_source(serving.chat.template))

    def load(path: Path | None = None) -> Service:
        if is_piper_voice(path := path or model_path(given)):
            raise ModelError(f"{path} is a voice, which only `stretto serve` can use")
        settings = replace(engine, projector=projector_path(given, path, engine))
        with _blaming_flags(given), long_lived_objects():
            service = Service.load(path, settings, serving)
        lock_if_asked(given)
        return service

    return load


def _check_grammar(options: Options) -> None:
    """Only its syntax: the rest needs the vocabulary."""
    try:
        if options.json_schema is not None:
            schema_to_lark(json.dumps(options.json_schema, allow_nan=False))
        elif options.grammar and not options.grammar.lstrip().startswith("%llguidance"):
            gbnf_to_lark(options.grammar, cast(Tokenizer, _AnyVocabulary()))
    except (ValueError, RecursionError) as error:
        raise RequestError(options.grammar_field, first_line(error)) from None


def _check_template(source: str) -> None:
    try:
        with suppress(RequestError):  # it may well refuse an empty conversation
            ChatTemplate(source, "", "").render({"messages": []})
    except ModelError as error:
        problem = first_line(error.__context__ or error)
        raise RequestError("template", f"it is not valid Jinja ({problem})") from None


@contextmanager
def _blaming_flags(given: Given) -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        field = (error.field or "").partition("[")[0].partition(".")[0]
        if field not in given.spellings:
            raise
        problem = str(error).removeprefix(f"{error.field}: ")
        raise UsageError(f"{given.spellings[field]}: {problem}") from None
