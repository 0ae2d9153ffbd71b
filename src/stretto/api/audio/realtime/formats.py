"""The bytes of a live stream, as samples at the models' rate."""

import numpy as np

from stretto.media.audio.decoding import Resampler
from stretto.media.audio.spectrogram import Samples

_FULL_SCALE = np.float32(2**15)


def _mu_law() -> Samples:
    """G.711 is a tiny float: a sign, three bits of exponent and four of mantissa."""
    code = np.arange(256) ^ 0xFF
    size = (((code & 15) * 8 + 132) << (code >> 4 & 7)) - 132
    return np.asarray(np.where(code & 128, -size, size) / _FULL_SCALE, np.float32)


def _a_law() -> Samples:
    code = np.arange(256) ^ 0x55
    exponent = code >> 4 & 7
    size = ((code & 15) * 16 + 8 + 256 * (exponent > 0)) << np.maximum(exponent - 1, 0)
    return np.asarray(np.where(code & 128, size, -size) / _FULL_SCALE, np.float32)


G711 = {"audio/pcmu": _mu_law(), "audio/pcma": _a_law()}


class Decoder:
    def __init__(self, kind: str, rate: int) -> None:
        self._table, self._rate = G711.get(kind), rate
        self._resampler, self._odd_byte = Resampler(rate), b""

    def feed(self, data: bytes) -> Samples:
        if self._table is not None:
            return self._resampler.feed(self._table[np.frombuffer(data, np.uint8)])
        data = self._odd_byte + data
        self._odd_byte = data[len(data) & ~1 :]
        return self._resampler.feed(np.frombuffer(data, "<i2", len(data) // 2) / _FULL_SCALE)

    def flush(self) -> Samples:
        """What the filter still holds. The next bytes begin a new stream."""
        resampler, self._resampler, self._odd_byte = self._resampler, Resampler(self._rate), b""
        return resampler.finish()
