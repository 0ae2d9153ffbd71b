"""A server whose back end replays a script: all else is real, the grammars and the cache too."""

import dataclasses
import tempfile
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np

from stretto.api.guard import Access
from stretto.api.listener import listening, url_of
from stretto.api.server import HttpServer
from stretto.api.site import Site
from stretto.chat.service import Service
from stretto.core.batch import PAGE_TOKENS, Candidates
from stretto.core.serving import ChatSettings, ServingSettings
from stretto.core.settings import EngineSettings
from stretto.engine.model import load_model
from support.models import tiny_variant
from support.server import connected

OPENING = "<|im_start|>assistant\n"
TEMPLATE = """\
{%- if tools %}<|im_start|>system
Tools:
{% for tool in tools %}{{ tool | tojson }}
{% endfor %}<|im_end|>
{% endif %}
{%- for m in messages %}<|im_start|>{{ m.role }}
{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}
{%- for call in m.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


class ScriptedBackend:
    """Its pages hold token ids, from which it reads a sequence back. `script` gives the reply."""

    name = "scripted"
    stores = None
    verifies_drafts = False

    def __init__(self, tokenizer, capacity):
        self.script = lambda prompt: ""
        self._tokenizer, self._next = tokenizer, []
        self._pages = np.zeros((capacity.pages, PAGE_TOKENS), np.int16)
        self._opening = np.array(tokenizer.encode(OPENING), np.int16).tobytes()
        self._decoded = lru_cache(8)(
            lambda ids: tokenizer.decode(np.frombuffer(ids, np.int16).tolist())
        )
        self._encoded = lru_cache(8)(tokenizer.encode)

    def run(self, batch):
        for source, target in batch.copies:
            self._pages[target] = self._pages[source]
        self._next, rows = [], []
        for span in batch.spans:
            pages, end = np.array(span.pages), span.start + len(span.tokens)
            page, slot = np.divmod(np.arange(span.start, end), PAGE_TOKENS)
            self._pages[pages[page], slot] = span.tokens
            if span.outputs:
                self._next.append(
                    token := self._following(self._pages[pages].ravel()[:end].tobytes())
                )
                rows.append(Candidates([token], [0.0], 0.0, token if span.traits.draw else -1))
        return rows

    def logits(self, row):
        return np.where(np.arange(len(self._tokenizer)) == self._next[row], 0, -50).astype("f")

    def _following(self, ids):
        prompt, opening, written = ids.rpartition(self._opening)
        reply = self._encoded(self.script(self._decoded(prompt + opening)))
        return [*reply[len(written) // 2 :], self._tokenizer.eos][0]


@contextmanager
def scripted_server(keys=(), **serving):
    """A `Server` with a `backend`, whose `script` may be changed, and its `service`."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        path = tiny_variant(folder / "scripted.gguf", {"llama.context_length": 2**18})
        model = load_model(path, EngineSettings(threads=1, batch=4096, cache_ram=512))
        model = dataclasses.replace(model, backend=ScriptedBackend(model.tokenizer, model.capacity))
        service = Service(model, ServingSettings(chat=ChatSettings(template=TEMPLATE), **serving))
        (listener,) = stack.enter_context(listening(["127.0.0.1"], 0, False))
        http = stack.enter_context(HttpServer([listener], Access(keys), Site(), None))
        stack.callback(service.close)
        http.offer(service)
        server = stack.enter_context(connected(url_of(listener, "", secure=False)))
        server.backend, server.service = model.backend, service
        yield server


def call(name, arguments):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'
