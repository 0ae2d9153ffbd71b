"""Where the log goes, and how much it says."""

import logging

from stretto.cli.flags.parser import Given, UsageError

_LEVELS = logging.CRITICAL, logging.ERROR, logging.WARNING, logging.INFO, logging.DEBUG


def start_logging(given: Given) -> None:
    level = _LEVELS[min(max(given.get("verbosity", 3), 0), len(_LEVELS) - 1)]
    handlers: list[logging.Handler] = [logging.StreamHandler()]
    if path := given.get("log_file"):
        try:
            handlers.append(logging.FileHandler(path, encoding="utf-8", errors="replace"))
        except OSError as error:
            flag = given.spellings["log_file"]
            raise UsageError(f"{flag}: cannot write {path}: {error.strerror}") from None
    layout = "%(asctime)s %(message)s" if given.get("log_timestamps") else "%(message)s"
    # Libraries stay quiet: theirs would hold URLs with tokens in them.
    logging.basicConfig(format=layout, handlers=handlers, level=max(level, logging.WARNING))
    logging.getLogger("stretto").setLevel(level)
