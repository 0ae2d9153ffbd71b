"""The seeded Whisper, whose windows last 5 s; and sound files to give it."""

import io
import json
from functools import cache

import av
import numpy as np

from stretto.weights.convert import convert
from support import tokenizers
from support.fixtures import scratch
from support.seeded import WHISPER_FOLDER, write_whisper

ROWS, END, START, FIRST_TIME = 250, 490, 491, 501
_MARKS = "endoftext startoftranscript en fr de translate transcribe startoflm startofprev nospeech"


@cache
def checkpoint():
    content = json.loads((WHISPER_FOLDER.parent / "llama/hf/tokenizer.json").read_text())
    names = [*_MARKS.split(), "notimestamps", *(f"{tick / 50:.2f}" for tick in range(ROWS + 1))]
    content["added_tokens"] = [
        content["added_tokens"][0] | {"id": id_, "content": f"<|{name}|>"}
        for id_, name in enumerate(names, END)
    ]
    return tokenizers.save(write_whisper(scratch() / "whisper"), content)


@cache
def converted():
    convert(checkpoint(), path := scratch() / "whisper.gguf", "bf16", "whisper")
    return path


@cache
def expected():
    with np.load(WHISPER_FOLDER / "expected.npz") as arrays:
        return dict(arrays)


def sound_file(samples, container="wav", codec="pcm_s16le", rate=16000, layout="mono"):
    """The bytes of a file with those samples of 16 kHz, the same in every channel or by channel."""
    data = io.BytesIO()
    with av.open(data, "w", container) as file:
        stream = file.add_stream(codec, rate=rate, layout=layout)
        shape = av.AudioLayout(layout).nb_channels, samples.shape[-1]
        values = np.broadcast_to(samples, shape).T.reshape(1, -1).copy()
        frame = av.AudioFrame.from_ndarray(values, "flt", layout)
        frame.sample_rate, frame.pts = 16000, 0
        file.mux(stream.encode(frame) + stream.encode(None))
    return data.getvalue()
