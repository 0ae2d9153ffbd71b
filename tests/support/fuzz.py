"""Damages the fields of GGUF files and loads them: `python -m support.fuzz SEED ROUNDS FILE...`

It has a process of its own, so that its memory can be capped and a crash can be told.
A projector is named as FILE,MODEL.
"""

import json
import random
import resource
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

import gguf

from stretto.core.errors import ModelError
from stretto.core.settings import EngineSettings
from stretto.engine.model import load_model

ADDRESS_SPACE = 2 * 2**30
CPU_SECONDS_A_FILE = 5  # a sound one takes some hundredths


def fields(path):
    """The offset and size of the numbers in the header, by what they are."""
    reader = gguf.GGUFReader(path)
    found = {"count": [(8, 8), (16, 8)], "value": [], "shape": [], "format": [], "offset": []}

    def numbers(field):
        offset = field.offset
        for part in field.parts[:9]:  # of an array, only the first entries
            yield offset, part.nbytes
            offset += part.nbytes

    for name, field in reader.fields.items():
        if not name.startswith("GGUF."):
            length, _, kind, *rest = numbers(field)
            found["count"] += [length, kind]
            found["value"] += [(offset, size) for offset, size in rest if 0 < size <= 8]
    for tensor in reader.tensors:
        _, _, axes, (start, size), kind, offset = numbers(tensor.field)
        found["shape"] += [axes, *((at, 8) for at in range(start, start + size, 8))]
        found["format"].append(kind)
        found["offset"].append(offset)
    return found, reader.data_offset


def damaged(rng, data, places, header_size):
    kind = rng.choice([*places, "value", "value", "cut"])
    if kind == "cut":
        return data[: rng.randrange(rng.choice([header_size, len(data)]))]
    data = bytearray(data)
    for offset, size in rng.sample(places[kind], rng.choice([1, 1, 2])):
        old, power = (
            int.from_bytes(data[offset : offset + size], "little"),
            2 ** rng.randrange(8 * size),
        )
        new = rng.choice(
            [0, 1, -1, old - 1, old + 1, old * 2, old // 2, power, power - 1, rng.randrange(42)]
        )
        data[offset : offset + size] = (new % 256**size).to_bytes(size, "little")
    return data


def load(model, projector=""):
    settings = EngineSettings(context=64, threads=1, cache_ram=0, projector=str(projector))
    load_model(model, settings)


def main(seed, rounds, *paths):
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    outcomes, messages = Counter(), set()
    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder) / "damaged.gguf"
        for path, *model in (map(Path, names.split(",")) for names in paths):
            data, layout = path.read_bytes(), fields(path)
            for index in range(int(rounds)):
                print(case := f"{seed} {path.name} {index}", file=sys.stderr)
                target.unlink(missing_ok=True)
                target.write_bytes(damaged(random.Random(case), data, *layout))
                signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_A_FILE)
                try:
                    load(*model, target)
                    outcomes["loaded"] += 1
                except ModelError as error:
                    outcomes["refused"] += 1
                    messages.add(str(error))
    status = Path("/proc/self/status").read_text()
    peak = int(status.split("VmHWM:")[1].split()[0]) * 1024
    print(json.dumps({**outcomes, "messages": sorted(messages), "peak_bytes": peak}))


if __name__ == "__main__":
    main(*sys.argv[1:])
