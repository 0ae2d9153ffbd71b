"""An HTTP client that can leave at any moment, or read slowly."""

from __future__ import annotations

import http.client
import json
import random
import select
import socket
import struct
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from dialects import Json

# How often a client behaves in each way
MANNERS = {
    "calm": 76,
    "reads slowly": 8,
    "leaves while sending": 2,
    "leaves while waiting": 7,
    "leaves while reading": 7,
}
_HEARTBEATS = ("ping", "response.in_progress")
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete")
# What may differ between two runs of a request: ids, clocks, and what the cache has saved
_INCIDENTAL = {
    *("id", "item_id", "call_id", "previous_response_id", "id_slot", "sequence_number"),
    *("created", "created_at", "completed_at", "timings", "generation_settings"),
    *("cached_tokens", "cache_read_input_tokens", "input_tokens"),
}


class FaultError(Exception):
    """The server has done what it never should."""


class Reply(NamedTuple):
    events: list[Json]  # a reply that is not streamed is one
    is_whole: bool = False

    def fingerprints(self) -> tuple[int, ...]:
        return tuple(hash(json.dumps(essence(event))) for event in self.events)


def essence(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: essence(item) for key, item in value.items() if key not in _INCIDENTAL}
    return [*map(essence, value)] if isinstance(value, list) else value


class Client:
    def __init__(self, port: int, patience: float, rng: random.Random) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", port)
        self._patience, self._rng = patience, rng
        self._usual_seconds = 0.1  # of a request, so that leaving hits all of its stages

    def close(self) -> None:
        self._connection.close()

    def ask(self, route: str, body: Json, manner: str = "calm") -> Reply:
        start, reply = time.monotonic(), Reply([])
        try:
            reply = self._exchange(route, body, manner, start + self._patience)
        except TimeoutError:
            raise FaultError(f"it hung for {self._patience:g} s") from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise FaultError(f"the reply broke off: {error!r}") from None
        finally:
            if manner != "calm" or not reply.is_whole:
                self._leave()
        if manner == "calm":
            self._usual_seconds = time.monotonic() - start
        return reply

    def _exchange(self, route: str, body: Json, manner: str, deadline: float) -> Reply:
        connection, rng, data = self._connection, self._rng, json.dumps(body).encode()
        if manner == "reads slowly" or not connection.sock:
            self._connect(is_narrow=manner == "reads slowly")
        sent = data[: rng.randrange(len(data))] if manner == "leaves while sending" else data
        connection.request("POST", route, sent, {"content-length": str(len(data))})
        if manner == "leaves while waiting":
            if body["stream"]:  # its headers come at once
                time.sleep(rng.uniform(0, self._usual_seconds))
            else:
                select.select([connection.sock], [], [], rng.uniform(0, self._usual_seconds))
        if manner in ("leaves while sending", "leaves while waiting"):
            return Reply([])
        with connection.getresponse() as response:
            if response.status != 200:
                return _refusal(response)
            chunks = self._chunks(response, manner == "reads slowly", deadline)
            if body["stream"]:
                most = rng.randint(1, body["max_tokens"]) if manner.startswith("leaves") else -1
                return _stream(chunks, most)
            if manner == "leaves while reading":
                return Reply([])
            return Reply([json.loads(b"".join(chunks))], True)

    def _chunks(
        self, response: http.client.HTTPResponse, is_slow: bool, deadline: float
    ) -> Iterator[bytes]:
        pauses = 12 * is_slow
        while chunk := response.read1(256 if pauses else 65536):
            if time.monotonic() > deadline:  # heartbeats keep a socket from timing out
                raise TimeoutError
            yield chunk
            if pauses:
                pauses -= 1
                time.sleep(self._rng.uniform(0, 0.5))

    def _connect(self, *, is_narrow: bool) -> None:
        self._connection.close()
        self._connection.sock = link = socket.socket()
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if is_narrow:  # or the kernel's buffers would take a whole reply off the server's hands
            link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)
        link.settimeout(self._patience)
        link.connect((self._connection.host, self._connection.port))

    def _leave(self) -> None:
        """With a goodbye, or with a reset."""
        if (link := self._connection.sock) and self._rng.random() < 0.5:
            link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self._connection.close()


def _refusal(response: http.client.HTTPResponse) -> Reply:
    """The server keeps only its latest responses, so a slow client's may be gone."""
    text = response.read().decode()
    if response.status == 400 and "previous_response_not_found" in text:
        return Reply([])
    raise FaultError(f"status {response.status}: {text[:300]}")


def _stream(chunks: Iterator[bytes], most: int) -> Reply:
    events, rest, is_whole = list[Json](), b"", False
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        for data in (line[6:] for line in lines if line.startswith(b"data: ")):
            if data == b"[DONE]":
                is_whole = True
                continue
            event = json.loads(data)
            if "error" in event or event.get("type") == "response.failed":
                raise FaultError(f"an error event: {event.get('response', event)['error']}")
            if event.get("type") not in _HEARTBEATS:
                events.append(event)
            is_whole = event.get("type") in _LAST_EVENTS or event.get("stop") is True
            if len(events) == most:
                return Reply(events)
    if not is_whole:
        raise FaultError("the stream ended without its last event")
    return Reply(events, True)
