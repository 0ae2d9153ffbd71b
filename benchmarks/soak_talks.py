"""What the soak's clients say. A talk's number decides all of it but the model's own words."""

from __future__ import annotations

import base64
import io
import random
from collections.abc import Generator
from functools import cache
from typing import NamedTuple

from dialects import DIALECTS, Conversation, Json, Said, text_of
from PIL import Image

WORDS = [
    "the",
    "a",
    "of",
    "to",
    "and",
    "in",
    "is",
    "that",
    "for",
    "it",
    "with",
    "tide",
    "river",
    "bread",
    "stone",
    "market",
    "night",
    "sheep",
    "garden",
    "window",
    "letter",
    "engine",
    "winter",
    "copper",
    "harbour",
    "reads",
    "opens",
    "carries",
    "finds",
    "keeps",
    "why",
    "how",
    "when",
    "naïve",
    "東京",
    "🙂",
    "<|im_end|>",
    "{braces}",
    '"quoted"',
    "line\nbreak",
]
SYSTEMS = 12  # more than the cache holds
PICTURES = 48  # the server keeps up to 512 MiB of them, which would take hours to fill
CONSTRAINTS = "none", "none", "tools", "call", "schema", "grammar", "regex", "bans", "bans"
SAMPLERS: list[Json] = [
    {"temperature": 0},
    {"temperature": 0.8},
    {"temperature": 1.2, "top_k": 0, "min_p": 0.02},
    {"temperature": 0.8, "repeat_penalty": 1.2, "dry_multiplier": 0.8},
    {"temperature": 1, "mirostat": 2},
]


class Ask(NamedTuple):
    route: str
    body: Json
    traits: list[str]  # for the report


def talk(number: int, *, is_seeded: bool) -> Generator[Ask, list[Json], None]:
    """It is sent the events of each reply."""
    rng = random.Random(number)
    name, constraint = rng.choice([*DIALECTS]), rng.choice(CONSTRAINTS)
    conversation = Conversation(_system(int(SYSTEMS * rng.random() ** 2)))
    options = rng.choice(SAMPLERS) | _constrained(rng, constraint, conversation)
    options |= {"cache_prompt": False} if rng.random() < 0.03 else {}
    options |= _reports(rng, name) if rng.random() < 0.15 else {}
    is_chained, chain = name == "responses" and rng.random() < 0.5, {}
    for turn in range(rng.randint(1, 4)):
        image = _picture(rng.randrange(PICTURES)) if rng.random() < 0.2 else ""
        conversation.messages.append(Said("user", words(rng, rng.randint(2, 40)), image))
        body = DIALECTS[name].body(conversation) | options | chain
        body |= {"stream": rng.random() < 0.6, "max_tokens": rng.choice([1, 8, 24, 48, 96])}
        body |= {"seed": rng.randrange(2**31)} if is_seeded else {}
        if name == "chat" and not body["stream"]:  # in a stream, choices come in any order
            body["n"] = rng.choice([1, 1, 3])
        traits = [name, constraint, "streamed" if body["stream"] else "whole"]
        traits += ["image"] * bool(image) + ["later turn"] * bool(turn)
        events = yield Ask(DIALECTS[name].route, body, traits)
        if is_chained:
            chain = {"previous_response_id": events[-1].get("response", events[-1])["id"]}
            conversation.messages.clear()
            continue
        reply = Said("assistant", "".join(map(text_of, events)).replace("<__media__>", ""))
        if conversation.tools:
            call = rng.choice(conversation.tools)["name"], {"text": words(rng, 2)}
            reply = reply._replace(call=call, result=words(rng, 8))
        conversation.messages.append(reply)


def words(rng: random.Random, count: int) -> str:
    return " ".join(rng.choices(WORDS, k=count))


def _constrained(rng: random.Random, kind: str, conversation: Conversation) -> Json:
    """Gives the fields that are the same in all dialects. The others go into the conversation."""
    first, second = rng.sample(WORDS[11:30], 2)
    fields = {
        "text": {"type": "string", "maxLength": rng.randint(4, 24)},
        first: {"type": "integer", "minimum": 0, "maximum": rng.randint(1, 999)},
        second: {"type": "array", "items": {"enum": [first, second]}, "maxItems": 3},
    }
    schema = {"type": "object", "properties": fields, "required": ["text", first]}
    match kind:
        case "tools" | "call":
            conversation.must_call = kind == "call"
            conversation.tools = [
                {"name": f"get_{name}", "description": words(rng, 4), "parameters": schema}
                for name in (first, second)[: rng.randint(1, 2)]
            ]
        case "schema":
            conversation.schema = schema | {"additionalProperties": False}
        case "grammar":
            return {"grammar": f'root ::= (("{first}" | "{second}") " is " [0-9]{{1,3}} ". ")+'}
        case "regex":
            return {"regex": f"({first} [a-z]{{2,9}}, ){{1,8}}{second}"}
        case "bans":  # so short that any model meets them
            strings = ["".join(rng.sample("aeinorst ", rng.randint(1, 2))) for _ in range(6)]
            return {"banned_strings": strings, "banned_regex": ["[0-9][a-z]"], "stop": ["zz"]}
    return {}


def _reports(rng: random.Random, dialect: str) -> Json:
    """Log-probabilities show a single wrong bit, and fill a slow reader's socket."""
    return {
        "chat": {"logprobs": True, "top_logprobs": 20},
        "responses": {"top_logprobs": 20},
        "completions": {"logprobs": 20},
        "native": {"n_probs": 20},
    }.get(dialect, {})


@cache
def _system(number: int) -> str:
    """They begin alike, and part within a page."""
    rng = random.Random(f"system {number}")
    return f"{words(random.Random(0), 20)} {words(rng, rng.randint(10, 160))}"


@cache
def _picture(number: int) -> str:
    rng = random.Random(f"picture {number}")
    width, height = rng.choice([(64, 64), (96, 48), (40, 72)])
    image = Image.frombytes("RGB", (width, height), rng.randbytes(3 * width * height))
    image.save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()
