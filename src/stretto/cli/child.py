"""The program of one of the router's models. `router/child.py` is its other side."""

import logging
import os
import pickle
import signal
import socket
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TextIO

from stretto.cli.flags.parser import Given
from stretto.cli.logs import start_logging
from stretto.cli.startup import long_lived_objects, prepare_memory
from stretto.core.errors import StrettoError, as_failure
from stretto.router.link import SAVING_SECONDS


def main(name: str, socket_descriptor: str, report_descriptor: str) -> int:
    report = os.fdopen(int(report_descriptor), "w", errors="replace")
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    threading.excepthook = _crash
    with ExitStack() as running, suppress(KeyboardInterrupt, EOFError):
        listener = socket.socket(fileno=int(socket_descriptor))
        running.callback(_remove, Path(listener.getsockname()))
        try:
            _serve(name, pickle.load(sys.stdin.buffer), listener, report, running)
        except (StrettoError, OSError, MemoryError) as error:
            cause = error if isinstance(error, OSError) else as_failure(error)
            with suppress(OSError):
                print(*str(cause).splitlines(), file=report, flush=True)
            return 1
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # saving the cache is all that is left
    return 0


def _serve(
    name: str, given: Given, listener: socket.socket, report: TextIO, running: ExitStack
) -> None:
    threading.Thread(target=_follow_router, daemon=True).start()
    start_logging(given)
    _sign_log(name)
    prepare_memory(given)
    with long_lived_objects():
        from stretto.cli.serve import DRAIN_SECONDS, load
        from stretto.cli.service import prepare_service
        from stretto.router.link_server import LinkServer

    server = running.enter_context(LinkServer(listener))
    service, voices = load(given, prepare_service(given), running)
    server.offer(service, voices)
    try:
        print(file=report, flush=True)
        threading.Event().wait()
    except SystemExit:  # SIGTERM, which systemd sends to every process of a service
        if service:
            service.engine.expect_close()
        server.drain(DRAIN_SECONDS)


def _follow_router() -> None:
    """The pipe closes when the router says to stop, and when it dies in any way."""
    while os.read(0, 1):
        pass
    signal.alarm(SAVING_SECONDS)  # which kills; there may be no router left to do so
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


def _crash(failure: threading.ExceptHookArgs) -> None:
    """Without a thread such as the engine's, it would stay and refuse all calls for ever."""
    threading.__excepthook__(failure)
    os._exit(1)


def _sign_log(name: str) -> None:
    class Signed(logging.LogRecord):
        def getMessage(self) -> str:  # noqa: N802
            return f"[{name}] {super().getMessage()}"

    logging.setLogRecordFactory(Signed)


def _remove(socket_file: Path) -> None:
    """A router that was killed could not."""
    with suppress(OSError):
        socket_file.unlink()
        socket_file.parent.rmdir()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
