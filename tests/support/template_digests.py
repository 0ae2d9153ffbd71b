"""An agent's conversation, and digests of how transformers renders it with each public template.

To write them anew, run this file with a Python that has transformers.
"""

import hashlib
import json
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

TEMPLATES = Path(__file__).parents[3] / "shared/public/templates"
DIGESTS = Path(__file__).parents[1] / "fixtures/template_digests.json"
DAY = datetime(2026, 3, 4)
# What llama-server gives a template on that day, and so do we
SERVER_VARIABLES = {
    "enable_thinking": True,
    "date_string": "04 Mar 2026",
    "datetime": "Mar 04 2026",
}
BOS, EOS = "<|endoftext|>", "<|im_end|>"


def _tool(name, required, **types):
    properties = {key: {**schema, "description": f"The {key}"} for key, schema in types.items()}
    parameters = {"type": "object", "properties": properties, "required": required}
    function = {
        "name": name,
        "description": f"Can {name} a <file> & more",
        "parameters": parameters,
    }
    return {"type": "function", "function": function}


def _exchange(id_, name, arguments, output, **more):
    call = {"id": id_, "type": "function", "function": {"name": name, "arguments": arguments}}
    return [
        {"role": "assistant", "content": "", "tool_calls": [call], **more},
        {"role": "tool", "content": output, "tool_call_id": id_, "name": name},
    ]


_TEXT = {"type": "string"}
TOOLS = [
    _tool("read", ["path"], path=_TEXT, lines={"type": "array", "items": {"type": "integer"}}),
    _tool("edit", ["path"], all={"type": "boolean"}, new=_TEXT, old=_TEXT, path=_TEXT),
]
EDIT = {"all": True, "new": '\t  print("é <b>\\n")\n\n', "old": "0042", "path": "a b.py"}
READ = {"path": "a b.py", "lines": [1, 20]}
_THOUGHT = dict.fromkeys(("reasoning_content", "thinking"), "It needs an edit.")
_OPENING = [
    {"role": "system", "content": "You fix code."},
    {"role": "user", "content": "Look at the file."},
]
_FOLLOW_UP = [
    {"role": "assistant", "content": "It has a fault."},
    {"role": "user", "content": "Fix it."},
]
CONVERSATIONS = {
    "chat": {"messages": _OPENING + _FOLLOW_UP},
    "agent": {
        "messages": [
            *_OPENING,
            *_exchange("call00001", "read", READ, "x = 0042"),
            *_FOLLOW_UP,
            *_exchange("call00002", "edit", EDIT, "Edited.", **_THOUGHT),
        ],
        "tools": TOOLS,
    },
}


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _by_transformers(source, messages, tools=None):
    from transformers.utils import chat_template_utils

    chat_template_utils.datetime = SimpleNamespace(now=lambda: DAY)
    variables = {"bos_token": BOS, "eos_token": EOS, **SERVER_VARIABLES}
    if "functools[" in source:
        variables["functions"] = json.dumps(tools, indent=2) if tools else ""
    try:
        [text], _ = chat_template_utils.render_jinja_template(
            [messages], tools, chat_template=source, add_generation_prompt=True, **variables
        )
    except Exception:  # the template refuses the conversation
        return None
    return digest(text)


if __name__ == "__main__":
    digests = {
        path.stem: {
            name: _by_transformers(path.read_text(), **given)
            for name, given in CONVERSATIONS.items()
        }
        for path in sorted(TEMPLATES.glob("*.jinja"))
    }
    DIGESTS.write_text(json.dumps(digests, indent=1) + "\n")
