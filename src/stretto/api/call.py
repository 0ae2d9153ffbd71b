"""What a route's handler is given."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from stretto.api.generation import GenerationResponse
from stretto.api.responses.store import ResponseStore
from stretto.chat.media_reader import Sender
from stretto.chat.service import Service
from stretto.core.errors import RequestError
from stretto.engine.status import Totals

STARTED = int(time.time())


@dataclass
class Memory:
    """What the server keeps between calls."""

    responses: ResponseStore = field(default_factory=ResponseStore)
    # Replies whose reasoning may be ended, by tenant and id
    controllable: WeakValueDictionary[tuple[str, str], GenerationResponse] = field(
        default_factory=WeakValueDictionary
    )
    scraped: Totals = field(default_factory=Totals)  # when the metrics were last read


class Call(NamedTuple):
    service: Service
    memory: Memory
    tenant: str
    parameters: Mapping[str, str]  # of the path and the query
    body: Any = None
    may_wait: bool = True  # for media to be fetched and decoded

    @property
    def sender(self) -> Sender:
        return Sender(self.tenant, may_wait=self.may_wait)

    @property
    def fields(self) -> dict[str, Any]:
        if not isinstance(self.body, dict):
            raise RequestError("body", "expected a JSON object")
        return {key: value for key, value in self.body.items() if value is not None}
