"""The program of one of the router's models. `router/child.py` is its other side."""

import socket
import sys
import threading
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from stretto.cli.flags.parser import Given
from stretto.cli.startup import long_lived_objects, prepare_memory
from stretto.cli.worker import Report, work


def main(name: str, report_descriptor: str, socket_descriptor: str, shelf_descriptor: str) -> int:
    listener = socket.socket(fileno=int(socket_descriptor))
    socket_file = Path(listener.getsockname())
    try:
        return work(name, report_descriptor, partial(_serve, listener, int(shelf_descriptor)))
    finally:
        with suppress(OSError):  # a router that was killed could not remove them
            socket_file.unlink()
            socket_file.parent.rmdir()


def _serve(
    listener: socket.socket, shelf_descriptor: int, given: Given, report: Report, running: ExitStack
) -> None:
    prepare_memory(given)
    with long_lived_objects():
        from stretto.api.call import Memory
        from stretto.cli.serve import DRAIN_SECONDS, load
        from stretto.cli.service import prepare_service
        from stretto.router import shelf
        from stretto.router.link_server import LinkServer

    shelf.take(shelf_descriptor, (memory := Memory()).responses)
    running.callback(shelf.put, shelf_descriptor, memory.responses)  # when no call can change them
    server = running.enter_context(LinkServer(listener, memory))
    service, voices = load(given, prepare_service(given), running)
    shelf.clear(shelf_descriptor)
    server.offer(service, voices)
    try:
        report("")
        threading.Event().wait()
    except SystemExit:  # SIGTERM, which systemd sends to every process of a service
        if service:
            service.engine.expect_close()
        server.drain(DRAIN_SECONDS)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
