"""The front end against transformers' feature extractors."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.seeded import seeded_speech
from support.whisper import expected

from stretto.media.audio.silence import sounding
from stretto.media.audio.spectrogram import (
    Analysis,
    GemmaAnalysis,
    Spectrometer,
    padded_spectrogram,
    scaled,
    spectrogram,
)

SAMPLES = seeded_speech(0.4271)


def test_whole_clips():
    for name, frames in {
        "mel_80": scaled(spectrogram(Analysis(80), SAMPLES)),
        "mel_128_padded": padded_spectrogram(128, SAMPLES, 50),
        "mel_gemma": spectrogram(GemmaAnalysis(128), SAMPLES),
    }.items():
        np.testing.assert_allclose(frames, expected()[name], atol=1e-4, rtol=0, err_msg=name)


@pytest.mark.parametrize("analysis", [Analysis(80), GemmaAnalysis(128)])
@given(length=st.integers(0, 2000), cuts=st.lists(st.integers(0, 2000), max_size=12))
def test_pieces_of_any_size_give_the_same_bits(analysis, length, cuts):
    meter = Spectrometer(analysis)
    frames = [*map(meter.feed, np.split(SAMPLES[:length], sorted(cuts))), meter.finish()]
    assert np.array_equal(np.concatenate(frames), spectrogram(analysis, SAMPLES[:length]))


@pytest.mark.parametrize("length", [1, 199, 3000, 4400, 4799, 4800, 6000])
def test_padding_is_as_if_the_silence_had_been_there(length):
    padded = np.pad(SAMPLES[:length], (0, 4800))[:4800]
    wanted = scaled(spectrogram(Analysis(80), padded))
    assert np.array_equal(padded_spectrogram(80, SAMPLES[:length], 30), wanted)


def noises():
    rng, count = np.random.default_rng(0), 30 * 16000
    white = rng.normal(0, 1, count)
    pink = np.fft.irfft(np.fft.rfft(white) / np.sqrt(np.arange(count // 2 + 1) + 600))
    return {
        "silence": 0 * white,
        "dither": np.round(white / 2) / 32768,
        "hiss": 0.05 * white,
        "rumble": 0.05 * pink / pink.std(),
        "hum": 0.1 * np.sin(np.arange(count) * 2 * np.pi * 50 / 16000) + 0.001 * white,
    }


@pytest.mark.parametrize("name", noises())
def test_steady_sound_is_no_speech_and_hides_none(name):
    samples = noises()[name].astype(np.float32)
    assert not sounding(padded_spectrogram(80, samples, 3000)).any()
    samples[160_000:192_000] += seeded_speech(2)
    moments = np.flatnonzero(sounding(padded_spectrogram(80, samples, 3000)))
    assert 99 <= moments[0] <= 101
    assert 114 <= moments[-1] <= 120
