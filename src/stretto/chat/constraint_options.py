"""A request's options to its grammar, reasoning tags, bans and allowlist."""

import json
from dataclasses import replace
from typing import Any

from stretto.chat.options import GrammarTrigger, Options
from stretto.core.constraints import Allowlist, Bans, Grammar, Reasoning, Trigger
from stretto.core.errors import RequestError
from stretto.core.serving import ChatSettings
from stretto.weights.tokenizer import Tokenizer


def grammar_of(options: Options, tokenizer: Tokenizer, *, is_chat: bool) -> Grammar | None:
    if not (field := options.grammar_field):
        return None
    if options.grammar_lazy and not options.grammar_triggers:
        raise RequestError("grammar_triggers", "a lazy grammar needs at least one")
    given = options.grammar_triggers if options.grammar_lazy else []
    triggers = tuple(_trigger(each, tokenizer) for each in given)
    grammar = Grammar("gbnf", options.grammar, triggers, is_chat or bool(triggers), field=field)
    if field == "json_schema":
        return replace(grammar, kind="json_schema", text=_schema_text(options.json_schema))
    return replace(grammar, kind="regex", text=options.regex) if field == "regex" else grammar


def _schema_text(schema: Any) -> str:
    try:
        if isinstance(schema, str):
            schema = json.loads(schema)
        return json.dumps({"type": "object"} if schema == {} else schema, allow_nan=False)
    except (ValueError, TypeError, RecursionError):
        raise RequestError("json_schema", "expected a JSON Schema") from None


def _trigger(given: GrammarTrigger, tokenizer: Tokenizer) -> Trigger:
    if given.type == 0 and given.token is not None:
        if not 0 <= given.token < len(tokenizer):
            raise RequestError("grammar_triggers", f"token {given.token} is not in the vocabulary")
        return Trigger("token", given.token)
    if not given.value:
        raise RequestError("grammar_triggers", "a trigger needs a value")
    if given.type < 2:
        return Trigger("word", given.value)
    return Trigger("search" if given.type == 2 else "match", given.value)


def preserved_of(options: Options, tokenizer: Tokenizer) -> frozenset[int]:
    """Every other token shows anyway."""
    control = tokenizer.control_tokens
    return frozenset(control[text] for text in options.preserved_tokens if text in control)


def reasoning_of(options: Options, flags: ChatSettings) -> Reasoning | None:
    """For a raw prompt, whose caller names the tags."""
    start, prompt = options.reasoning_budget_start_tag, options.generation_prompt
    ends = (*options.reasoning_budget_end_tags, options.reasoning_budget_end_tag)
    if not start or not (ends := tuple(dict.fromkeys(filter(None, ends)))):
        return None
    is_open = prompt.rfind(start.strip()) > max(prompt.rfind(end.strip()) for end in ends)
    reasoning = Reasoning(
        start, ends, is_open, flags.reasoning_budget, flags.reasoning_budget_message
    )
    return with_budget(reasoning, options)


def with_budget(reasoning: Reasoning, options: Options) -> Reasoning:
    budget, message = options.reasoning_budget_tokens, options.reasoning_budget_message
    return replace(
        reasoning,
        budget=reasoning.budget if budget is None else budget,
        message=reasoning.message if message is None else message,
    )


def bans_of(options: Options) -> Bans | None:
    lists = options.banned_strings, options.banned_regex, options.banned_regex_case_insensitive
    strings, patterns, caseless = (tuple(filter(None, entries)) for entries in lists)
    if not (strings or patterns or caseless):
        return None
    return Bans(
        strings,
        patterns,
        caseless,
        options.banbuffer_size,
        options.banned_n,
        options.banned_bias,
        options.rewind_count_max,
        options.saturate_predict,
    )


def allowlist_of(options: Options, tokenizer: Tokenizer) -> Allowlist | None:
    if not any(options.allowlist_rules):
        return None
    pieces = map(tokenizer.encode, options.allowlist_piece_array)
    return Allowlist(
        tuple(map(tuple, options.allowlist_rules)),
        tuple(filter(None, options.allowlist_keywords)),
        frozenset(token for tokens in pieces for token in tokens),
        options.allowlist_keyword_delay,
    )
