import queue
from types import SimpleNamespace

import numpy as np
import pytest
from support.models import TINY

from stretto.chat.options import Options
from stretto.chat.service import Service
from stretto.core.batch import Candidates
from stretto.core.settings import EngineSettings
from stretto.engine.generation import Generation
from stretto.engine.messages import Failed, Token


@pytest.fixture(scope="session")
def service():
    service = Service.load(TINY, EngineSettings(threads=1))
    yield service
    service.close()


@pytest.fixture(scope="session")
def tokenizer(service):
    return service.model.tokenizer


def reply_of(events):
    *tokens, ending = events
    if isinstance(ending, Failed):
        raise ending.error
    text, ids = "".join(token.text for token in tokens), [token.id for token in tokens]
    return SimpleNamespace(
        text=text, ids=ids, tokens=tokens, reason=ending.reason, usage=ending.usage
    )


@pytest.fixture(scope="session")
def write(service):
    """A reply of the real engine."""

    def write(prompt=(5, 6, 7), service=service, **options):
        request = service.request([*prompt], Options.parse({"seed": 1, "n_predict": 40} | options))
        inbox = queue.SimpleQueue()
        service.engine.submit(request, inbox.put)
        events = [inbox.get(timeout=60)]
        while isinstance(events[-1], Token):
            events.append(inbox.get(timeout=60))
        return reply_of(events)

    return write


@pytest.fixture(scope="session")
def act(service, tokenizer):
    """The greedy reply of a model that wants to write the script, one token a step, and end.

    Its second wish is `fallback`. A step whose token is overruled still uses up its line.
    """

    def act(script, chat=None, fallback="!", on_step=None, **options):
        if isinstance(script, str):
            script = tokenizer.encode(script)
        options = Options.parse({"temperature": 0, "n_predict": 100} | options)
        events, ending = [], None
        request = service.request([5], options, **chat or {})
        generation = Generation(request, events.append, service.model)
        tokens = generation.sequence.tokens
        while not ending:
            if on_step:
                on_step(generation, events)
            row = np.zeros(len(tokenizer), np.float32)
            row[tokenizer.encode(fallback)[0]], row[tokenizer.eos] = 5, 2
            row[script[len(tokens) - 1] if len(tokens) <= len(script) else tokenizer.eos] = 10
            ending = generation.advance(Candidates([], [], 10.0), row.copy)
            if generation.must_restart:
                generation.restart()
        return reply_of([*events, ending])

    return act


@pytest.fixture(scope="session")
def letters(tokenizer):
    """A token for each byte of a text."""
    by_piece = {tokenizer.piece(token): token for token in range(len(tokenizer))}
    return lambda text: [by_piece[bytes([byte])] for byte in text.encode()]
