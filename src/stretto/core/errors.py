"""Errors that people see. Each message is one line that names the cause and the remedy."""

import logging

log = logging.getLogger(__name__)


class StrettoError(Exception):
    """Anything that Stretto refuses or cannot do."""


class ModelError(StrettoError):
    """A model cannot be found, read or run."""


class RequestError(StrettoError):
    """The caller's mistake, in one field."""

    def __init__(self, field: str | None, problem: str) -> None:
        super().__init__(f"{field}: {problem}" if field else problem)
        self.field = field


class ContextExceededError(RequestError):
    """A prompt does not fit, or leaves no room for a reply."""

    def __init__(
        self,
        prompt_tokens: int,
        context: int,
        field: str | None = None,
        remedy: str = "raise -c",
        *,
        exact: bool = True,
    ) -> None:
        length = prompt_tokens if exact else f"at least {prompt_tokens}"
        # Clients look for "exceeds the available context size".
        problem = f"the prompt ({length} tokens) exceeds the available context size"
        super().__init__(field, f"{problem} ({context} tokens); shorten it or {remedy}")
        self.prompt_tokens, self.context = prompt_tokens, context


class NotFoundError(RequestError):
    """A request names something that is not kept, or no longer."""


class UnsupportedError(StrettoError):
    """The model cannot do this, or the flag that enables it was not given."""


class UnavailableError(StrettoError):
    """The model is still loading, or has been closed."""


def as_failure(error: Exception) -> StrettoError:
    """What to tell the caller whose request has raised that."""
    if isinstance(error, StrettoError):
        return error
    if isinstance(error, MemoryError):
        return StrettoError("out of memory; lower -b, -c or --cache-ram")
    log.error("a request failed", exc_info=error)
    return StrettoError(f"internal error: {first_line(error)}")


def first_line(error: BaseException) -> str:
    """A library's error, cut down to fit into one of ours."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
