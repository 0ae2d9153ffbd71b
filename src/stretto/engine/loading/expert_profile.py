"""How often a model's experts have been chosen, kept from one run to the next."""

import json
import logging
import os
from pathlib import Path

from stretto.core.checksum import checksum
from stretto.core.replacing import replacing
from stretto.weights.model_file import ModelFile

log = logging.getLogger(__name__)

Counts = dict[int, list[int]]  # by block and expert

_VERSION = 1
_MEMORY = 2**24  # choices in a block; older ones then fade


class Profile:
    def __init__(self, folder: Path, file: ModelFile, blocks: list[int], experts: int) -> None:
        self.path = folder / "experts" / f"{checksum(os.fsencode(file.stamps[0].path)).hex()}.json"
        routers = (file.tensors[f"blk.{block}.ffn_gate_inp.weight"] for block in blocks)
        self._model = checksum(*(router.data[0, 0].tobytes() for router in routers)).hex()
        self._empty = {block: [0] * experts for block in blocks}

    def read(self, *, quietly: bool = False) -> Counts:
        try:
            return self._parsed(json.loads(self.path.read_bytes()))
        except FileNotFoundError:
            return self._empty
        except OSError as error:
            problem = error.strerror
        except _ForeignError:
            problem = "it is another model's"
        except (ValueError, LookupError, TypeError, RecursionError):
            problem = "it is damaged"
        if not quietly:
            log.warning("the experts' profile %s is ignored: %s", self.path, problem)
        return self._empty

    def add(self, more: Counts) -> None:
        """Adds to what the file has now, as another server may use it too. Raises OSError."""
        counts = {}
        for block, old in self.read(quietly=True).items():
            both = [*map(sum, zip(old, more[block], strict=True))] if block in more else old
            total = max(sum(both), _MEMORY)
            counts[block] = [count * _MEMORY // total for count in both]
        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with replacing(self.path) as file:
            content = {"version": _VERSION, "model": self._model, "counts": counts}
            file.write(json.dumps(content).encode())

    def _parsed(self, content: dict[str, object]) -> Counts:
        if content["model"] != self._model:
            raise _ForeignError
        if content["version"] != _VERSION or not isinstance(given := content["counts"], dict):
            raise ValueError
        counts = {block: given[str(block)] for block in self._empty}
        for block, own in counts.items():
            if len(own) != len(self._empty[block]) or not all(map(_is_count, own)):
                raise ValueError
        return counts


class _ForeignError(Exception):
    pass


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value <= _MEMORY
