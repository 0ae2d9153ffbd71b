"""A fixture's weights, made again from the list of its tensors. It needs only NumPy."""

import json
import shutil
import struct
import zlib
from collections import defaultdict
from pathlib import Path

import numpy as np

FAMILIES = Path(__file__).parents[1] / "fixtures" / "families"
HEAD_FOLDERS = FAMILIES.parent / "heads"
VISION_FOLDERS = FAMILIES.parent / "vision"
WHISPER_FOLDER = FAMILIES.parent / "whisper"


def write_head(name, folder):
    """An MTP head lies inside its target's checkpoint. Any other has a folder to itself."""
    target, _, kind = name.rpartition("-")
    own = HEAD_FOLDERS / name
    return _write(folder, FAMILIES / target, own) if kind == "mtp" else _write(folder, own)


def write_weights(name, folder):
    """Copies the fixture's configs into the folder, and writes its safetensors files there."""
    return _write(folder, FAMILIES / name)


def write_vision(name, folder):
    return _write(folder, VISION_FOLDERS / name)


def write_whisper(folder):
    return _write(folder, WHISPER_FOLDER)


def seeded_speech(seconds, seed=0):
    """Not speech, but as changeable: bursts of a buzz that glides, over faint noise. At 16 kHz."""
    rng, times = np.random.RandomState(seed), np.arange(round(seconds * 16000)) / 16000
    pitch = 150 + 60 * np.sin(2 * np.pi * times * rng.uniform(0.3, 1) + seed)
    phase = 2 * np.pi * pitch.cumsum() / 16000
    buzz = sum(rng.uniform(0, 1) * np.sin(k * phase) / k for k in range(1, 30))
    bursts = np.maximum(np.sin(2 * np.pi * 1.7 * times), 0)
    return (0.2 * buzz * bursts + rng.normal(0, 0.002, len(times))).astype(np.float32)


def seeded_pixels(shape):
    """Noise. The shape is that of some tiles: tile, frame, row and column."""
    rng = np.random.RandomState(sum(shape))
    return rng.randint(0, 256, (*shape, 3), np.int64).astype(np.uint8)


def _write(folder, source, *more):
    files = defaultdict(dict)
    lists = [path for each in (source, *more) for path in each.glob("tensors.txt")]
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.npz", "*.txt", "llama_cpp.*"))
    for line in "".join(path.read_text() for path in lists).splitlines():
        if line.endswith(":"):
            tensors = files[line.removesuffix(":")]
        else:
            tensor, shape, mean, deviation = line.split()
            shape = [int(length) for length in shape.split("x") if length != "scalar"]
            tensors[tensor] = _random(tensor, shape, float(mean), float(deviation))
    for file, tensors in files.items():
        _write_safetensors(folder / file, tensors)
    return folder


def _random(tensor, shape, mean, deviation):
    """RandomState's stream is frozen, where Generator's may change with NumPy's version."""
    rng = np.random.RandomState(zlib.crc32(tensor.encode()))
    if tensor.endswith("_blocks"):  # MXFP4
        return "U8", rng.randint(0, 256, shape, np.int64).astype(np.uint8)
    if tensor == "d2t":  # offsets, to ids that rise and stay below three times their number
        return "I64", rng.randint(0, 3, shape, np.int64).cumsum()
    values = rng.normal(mean, deviation, shape)
    if tensor.endswith("_scales"):
        return "U8", values.round().astype(np.uint8)
    return "BF16", (values.astype(np.float32).view(np.uint32) + 0x8000 >> 16).astype(np.uint16)


def _write_safetensors(path, tensors):
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, (kind, values) in tensors.items():
        start, end = end, end + values.nbytes
        header[name] = {"dtype": kind, "shape": values.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    data = b"".join(values.tobytes() for _, values in tensors.values())
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
