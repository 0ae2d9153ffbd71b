"""A chat layer over a vocabulary alone, and ways to put replies through its turns."""

import functools
import json
import re
import tempfile
from pathlib import Path
from types import SimpleNamespace

from stretto.chat.conversation import Conversation
from stretto.chat.parts import Answer, Arguments, Call, Thought
from stretto.chat.prompts import Prompts
from stretto.chat.replies.formats import CALL_FORMATS, REPLY_STYLES
from stretto.chat.replies.parser import joined
from stretto.chat.turn import Chat
from stretto.core.serving import ChatSettings
from stretto.sampling.guide import Guide, Phase
from stretto.weights.model_file import ModelFile
from stretto.weights.tokenizer import Tokenizer
from support.models import TINY, write_gguf

END = "<|im_end|>"
CONTROL = 3
_TAG = re.compile(r'\uff5cDSML\uff5c|<\|"\|>|<(?!/?\uff5cDSML)[^<>$\s"]+>|\[/?[A-Z_]+\]')


@functools.cache
def vocabulary(tags_are_control=False):
    """The tiny model's. Vocabularies differ in which tags are control tokens, so try both ends."""
    tiny = ModelFile.open(TINY).metadata
    metadata = {key: value for key, value in tiny.items() if key.startswith("tokenizer.")}
    types = dict(zip(tiny["tokenizer.ggml.tokens"], tiny["tokenizer.ggml.token_type"], strict=True))
    if tags_are_control:
        shapes = [shape for form in CALL_FORMATS for shape in form.shapes]
        shapes += [tag for s in REPLY_STYLES.values() for tag in (s.start, s.end, *s.framing)]
        types |= dict.fromkeys([*_TAG.findall(" ".join(shapes)), "<|return|>", "<|call|>"], CONTROL)
    metadata["tokenizer.ggml.tokens"] = list(types)
    metadata["tokenizer.ggml.token_type"] = [int(kind) for kind in types.values()]
    with tempfile.TemporaryDirectory() as folder:
        file = ModelFile.open(write_gguf(Path(folder) / "vocabulary.gguf", metadata, {}))
        return SimpleNamespace(
            file=file, tokenizer=Tokenizer(file), context=10**6, longest_prompt=10**6 - 1
        )


class Chatter:
    def __init__(self, template, tags_are_control=False, **settings):
        model = vocabulary(tags_are_control)
        self.tokenizer = model.tokenizer
        self.chat = Chat(model, Prompts(model), ChatSettings(template, **settings))

    def turn(self, *messages, **fields):
        body = {"messages": list(messages) or [user("Hi")], **fields}
        return self.chat.turn(Conversation.parse(body))

    def prompt(self, *messages, **fields):
        return self.turn(*messages, **fields).text

    def allows(self, turn, reply):
        """Whether a model could write the reply and stop, with the grammar in force by then."""
        guide = Guide(turn.grammar, turn.reasoning, self.tokenizer)
        for token in self.tokenizer.encode(reply + END):
            if not (move := guide.move(token)):
                return False
            if token not in self.tokenizer.end_tokens:
                guide.make(move)
        return guide.place.phase is Phase.HOLDING

    def shown(self, turn, reply):
        """The reply as the engine passes it on."""
        pieces = (
            self.tokenizer.piece(token)
            if token in turn.preserved
            else self.tokenizer.reply_piece(token)
            for token in self.tokenizer.encode(reply)
        )
        return b"".join(pieces).decode()


def parts_of(turn, pieces, complete=True):
    parser = turn.parser()
    parts = [part for piece in pieces for part in parser.feed(piece)]
    return joined(parts + parser.finish(complete))


def read(turn, text, complete=True):
    """Reasoning, answer and calls, which must be the same at every split of the text."""
    parts = parts_of(turn, [text], complete)
    assert parts_of(turn, text, complete) == parts
    for at in range(1, len(text)):
        assert parts_of(turn, [text[:at], text[at:]], complete) == parts
    thought, answer = (
        "".join(part.text for part in parts if isinstance(part, kind)) for kind in (Thought, Answer)
    )
    names = [part.name for part in parts if isinstance(part, Call)]
    texts = [part.text for part in parts if isinstance(part, Arguments)]
    return (
        thought,
        answer,
        list(zip(names, map(json.loads, texts) if complete else texts, strict=True)),
    )


def system(content):
    return {"role": "system", "content": content}


def user(content):
    return {"role": "user", "content": content}


def assistant(content, *calls, **fields):
    return {"role": "assistant", "content": content, "tool_calls": list(calls), **fields}


def call(id_, name, arguments):
    return {"id": id_, "type": "function", "function": {"name": name, "arguments": arguments}}


def result(id_, content):
    return {"role": "tool", "tool_call_id": id_, "content": content}


def tool(name, required=(), **properties):
    parameters = {"type": "object", "properties": properties, "required": list(required)}
    function = {"name": name, "description": f"About {name}", "parameters": parameters}
    return {"type": "function", "function": function}
