"""Stretto, an LLM inference server. The names in `__all__` are the library's whole interface."""

from typing import TYPE_CHECKING, Any

from stretto.core.errors import StrettoError

if TYPE_CHECKING:
    from stretto.llm import LLM, Reply

__all__ = ["LLM", "Reply", "StrettoError"]


def __getattr__(name: str) -> Any:
    # On demand, so that the command line imports only what its command needs.
    if name in __all__:
        from stretto import llm

        return getattr(llm, name)
    raise AttributeError(f"module 'stretto' has no attribute {name!r}")
