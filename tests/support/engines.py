"""A service in this process, and requests that are waited for."""

import queue
import random
from contextlib import closing
from typing import NamedTuple

from stretto.chat.conversation import Conversation
from stretto.chat.options import Options
from stretto.chat.service import Service
from stretto.core.serving import ServingSettings
from stretto.core.settings import EngineSettings
from stretto.engine.messages import Failed, Token, Usage


class ChatOptions(Options, Conversation):
    pass


class Answer(NamedTuple):
    bits: list  # each token with its log-probability and alternatives
    text: str
    usage: Usage

    @property
    def tokens(self):
        return [token for token, *_ in self.bits]

    @property
    def cached(self):
        return self.usage.cached_tokens


def running(path, folder=None, serving=None, **settings):
    """Without a folder, it has no disk tier."""
    disk = {"cache_dir": str(folder)} if folder else {"cache_disk": 0}
    settings = EngineSettings(**{"threads": 1, "context": 2048} | disk | settings)
    return closing(Service.load(path, settings, serving or ServingSettings()))


def random_tokens(count, seed=0):
    return random.Random(seed).choices(range(256), k=count)


def ask(service, prompt, tenant="", media=(), **given):
    """`prompt` is tokens or messages."""
    given = {"max_tokens": 8, "seed": 1, "n_probs": 2, "ignore_eos": True} | given
    if isinstance(prompt[0], dict):
        options = ChatOptions.parse(given | {"messages": prompt})
        prompt = service.chat.turn(options).tokens
    else:
        options = Options.parse(given)
    inbox, events = queue.SimpleQueue(), []
    service.engine.submit(service.request(prompt, options, tenant, media=media), inbox.put)
    while isinstance(event := inbox.get(timeout=60), Token):
        events.append(event)
    if isinstance(event, Failed):
        raise event.error
    bits = [(each.id, each.logprob, each.alternatives) for each in events]
    return Answer(bits, "".join(each.text for each in events), event.usage)
