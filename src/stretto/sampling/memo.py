"""Remembers work that depends on a vocabulary, for as long as its model is loaded."""

import threading
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Concatenate, ParamSpec, TypeVar, cast
from weakref import WeakKeyDictionary, ref

from stretto.weights.tokenizer import Tokenizer

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Work = Callable[Concatenate[Tokenizer, Arguments], Result]


def per_tokenizer(size: int) -> Callable[[Work[Arguments, Result]], Work[Arguments, Result]]:
    """Like `lru_cache`. A result must not refer to the tokenizer, or it would keep it alive."""

    def decorate(work: Work[Arguments, Result]) -> Work[Arguments, Result]:
        caches: WeakKeyDictionary[Tokenizer, Callable[..., Result]] = WeakKeyDictionary()
        run, lock = cast(Callable[..., Result], work), threading.Lock()

        def remembered(tokenizer: Tokenizer, /, *arguments: Hashable) -> Result:
            with lock:
                if tokenizer not in caches:
                    weak = ref(tokenizer)
                    caches[tokenizer] = lru_cache(size)(lambda *given: run(weak(), *given))
            return caches[tokenizer](*arguments)

        return cast(Work[Arguments, Result], remembered)

    return decorate
