"""What the programs that work for the router share. `router/process.py` is their other side."""

import logging
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress

from stretto.cli.flags.parser import Given
from stretto.cli.logs import start_logging
from stretto.core.errors import StrettoError, as_failure
from stretto.router.link import SAVING_SECONDS

Report = Callable[[str], None]


def work(name: str, report_descriptor: str, job: Callable[[Given, Report, ExitStack], None]) -> int:
    """Gives the exit status. If the job fails, the last report is the cause."""
    os.set_inheritable(int(report_descriptor), False)  # the router reads it to its end
    pipe = os.fdopen(int(report_descriptor), "w", errors="replace")

    def report(line: str) -> None:
        with suppress(OSError):  # the router has gone, as this process soon will
            print(*line.splitlines(), file=pipe, flush=True)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    threading.excepthook = _crash
    with ExitStack() as running, suppress(KeyboardInterrupt, EOFError):
        try:
            given = pickle.load(sys.stdin.buffer)
            threading.Thread(target=_follow_router, daemon=True).start()
            start_logging(given)
            _sign_log(name)
            job(given, report, running)
        except (StrettoError, OSError, MemoryError) as error:
            report(str(error if isinstance(error, OSError) else as_failure(error)))
            return 1
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # tidying up is all that is left
    return 0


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
