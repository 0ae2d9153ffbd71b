"""One call's way to a replica and back, and what its caller is told if that replica is lost."""

import asyncio
import logging
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle
from starlette.types import Message, Receive, Scope, Send

from stretto.api.errors import error_response
from stretto.api.exchange import until_first_ends
from stretto.api.last_words import last_words
from stretto.cluster.wish import REPLICA_HEADER, Wish, portable
from stretto.core.errors import StrettoError, UnavailableError

log = logging.getLogger(__name__)

_PATIENCE = 120  # seconds to wait for a replica, which may be loading
MONITOR_PATIENCE = 5
NONE_IS_UP = "no replica is up; send the request again"


@dataclass
class Relay:
    replicas: DeploymentHandle[Any]
    scope: Scope
    receive: Receive
    send: Send
    watch: Callable[[str, bytes], bool] | None  # sees the replica and the reply, until it says True
    _call: str = field(default_factory=lambda: secrets.token_hex(16))
    _replica: str = ""
    _opening: Message | None = None
    _has_ended: bool = False

    async def run(self, wish: Wish, first: Message) -> None:
        """Until the reply has ended or the caller has left, which cancels the replica's work."""
        try:
            await until_first_ends(self._reply(wish, first), self._listen())
        except (RayError, RayServeException) as error:
            log.debug("Ray says: %s", error)
            lost = f"the replica {self._replica} was lost; send the request again"
            await self._fail(UnavailableError(lost if self._replica else NONE_IS_UP))
        except StrettoError as error:
            await self._fail(error)

    async def _reply(self, wish: Wish, first: Message) -> None:
        exchange = self.replicas.options(stream=True).exchange
        outputs: Any = exchange.remote(wish, self._call, portable(self.scope), first)
        patience = MONITOR_PATIENCE if self.scope["path"].endswith("/health") else _PATIENCE
        try:
            try:
                async with asyncio.timeout(patience):
                    self._replica = (await anext(outputs)).replica
            except TimeoutError:
                raise UnavailableError(NONE_IS_UP) from None
            async for output in outputs:
                for message in output.messages:
                    await self._pass_on(message)
        except BaseException:
            outputs.cancel()
            raise

    async def _pass_on(self, message: Message) -> None:
        kind = message["type"]
        if kind.endswith((".start", ".accept")):
            named = REPLICA_HEADER.encode(), self._replica.encode()
            self._opening = message = {**message, "headers": [*message.get("headers", ()), named]}
        elif kind.endswith(".body") and self.watch and self.watch(self._replica, message["body"]):
            self.watch = None
        self._has_ended = kind.endswith((".body", ".close")) and not message.get("more_body")
        with suppress(OSError):  # the client has gone, as `_listen` is about to learn
            await self.send(message)

    async def _listen(self) -> None:
        """Only a WebSocket has more to say than that it has left."""
        while not (message := await self.receive())["type"].endswith(".disconnect"):
            wish = Wish(replica=self._replica)
            is_delivered = await self.replicas.deliver.remote(wish, self._call, message)
            if not is_delivered and not self._has_ended:
                raise UnavailableError(f"the replica {self._replica} has stopped; connect again")
        if self._has_ended:  # the server calls that a disconnect, yet nothing is to cancel
            await asyncio.Future()

    async def _fail(self, error: StrettoError) -> None:
        if self._opening is None:
            await error_response(error)(self.scope, self.receive, self.send)
        elif not self._has_ended:
            with suppress(OSError):
                for message in last_words(error, self.scope["path"], self._opening):
                    await self.send(message)
