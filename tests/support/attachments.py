"""Pictures and videos as a client sends them."""

import base64
import io

import av
import numpy as np
from PIL import Image


def picture(seed=0, size=(64, 64)):
    pixels = np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), dtype=np.uint8)
    return Image.fromarray(pixels)


def png(seed=0, size=(64, 64)):
    picture(seed, size).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def mp4(frames=40):
    with av.open(file := io.BytesIO(), "w", "mp4") as container:
        stream = container.add_stream("mpeg4", 2, width=64, height=64)
        for seed in range(frames):
            container.mux(stream.encode(av.VideoFrame.from_image(picture(seed))))
        container.mux(stream.encode())
    return file.getvalue()


def encoded(data):
    return base64.b64encode(data).decode()


def data_uri(data):
    return f"data:image/png;base64,{encoded(data)}"


def image(source=0):
    """A part of a chat message, from a seed, a file's bytes or a URL."""
    source = png(source) if isinstance(source, int) else source
    url = source if isinstance(source, str) else data_uri(source)
    return {"type": "image_url", "image_url": {"url": url}}


def text(words):
    return {"type": "text", "text": words}
