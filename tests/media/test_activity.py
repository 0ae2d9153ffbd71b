"""Voice activity, on recorded speech with noise added."""

import numpy as np
import pytest
from support.live import SENTENCES, recorded, silence

from stretto.media.audio.activity import FRAME, Detector
from stretto.media.audio.spectrogram import RATE

SLOPES = {"hiss": 0, "fan": 0.5, "rumble": 1}
NOISES = [*SLOPES, "hum"]


def noise(kind, length):
    white = np.random.default_rng(1).standard_normal(length)
    if kind == "hum":
        turns = 2 * np.pi * 100 * np.arange(length) / RATE
        shaped = sum(np.sin(k * turns + k) / k for k in range(1, 12)) + 0.05 * white
    else:
        hertz = np.fft.rfftfreq(length, 1 / RATE).clip(40)
        shaped = np.fft.irfft(np.fft.rfft(white) / hertz ** SLOPES[kind], length)
    return (shaped / shaped.std()).astype(np.float32)


def speech_times(sound, threshold=0.5):
    detector, frames = Detector(), sound[: len(sound) // FRAME * FRAME].reshape(-1, FRAME)
    return np.flatnonzero([detector.is_speech(each, threshold) for each in frames]) * FRAME / RATE


def assert_one_turn(times, start, end):
    """With the default prefix and silence, the turn then holds the whole sentence."""
    assert start - 0.05 < times[0] < start + 0.35
    assert end - 0.5 < times[-1] < end + 0.1
    assert np.diff(times).max() < 0.5


@pytest.mark.parametrize("name", SENTENCES)
@pytest.mark.parametrize("kind", NOISES)
def test_a_sentence_is_found_ten_decibels_above_steady_noise(name, kind):
    speech = recorded(name)
    sound = np.concatenate([silence(1), speech, silence(1)])
    sound += noise(kind, len(sound)) * speech.std() * 10 ** (-10 / 20)
    assert_one_turn(speech_times(sound), 1, 1 + len(speech) / RATE)


@pytest.mark.parametrize("name", SENTENCES)
@pytest.mark.parametrize(("gain", "offset"), [(0.02, 0), (20, 0), (1, 0.2)])
def test_faint_clipped_and_biased_speech_is_found_from_the_first_sample(name, gain, offset):
    speech = recorded(name)
    sound = (np.concatenate([speech, silence(1)]) * gain + offset).clip(-1, 1)
    assert_one_turn(speech_times(sound), 0, len(speech) / RATE)


def test_a_faint_speaker_is_heard_after_a_loud_one():
    loud, faint = recorded("americans"), recorded("amiable") * 0.03
    times = speech_times(np.concatenate([loud, silence(1), faint])) - len(loud) / RATE - 1
    assert_one_turn(times[times > -0.5], 0, len(faint) / RATE)


@pytest.mark.parametrize("kind", NOISES)
@pytest.mark.parametrize("level", [0, 0.001, 0.3])
def test_steady_noise_is_not_speech(kind, level):
    assert not len(speech_times(noise(kind, 8 * RATE) * level))


def test_knocks_and_a_fan_that_starts_are_not_speech():
    sound = noise("hiss", 6 * RATE) * 0.001
    knock = noise("fan", RATE // 5) * np.exp(-np.arange(RATE // 5) / 400)
    for start in RATE, 2 * RATE:
        sound[start : start + len(knock)] += knock
    sound[3 * RATE :] += noise("fan", 3 * RATE) * 0.1
    assert not len(speech_times(sound))


def test_a_hum_that_starts_is_soon_taken_for_noise():
    times = speech_times(np.concatenate([silence(1), noise("hum", 5 * RATE) * 0.1]))
    assert times.max(initial=0) < 3.2


def test_a_higher_threshold_finds_less():
    speech = recorded("selfish")
    sound = speech + noise("fan", len(speech)) * speech.std() / 2
    low, usual, high = (len(speech_times(sound, threshold)) for threshold in (0.2, 0.5, 0.9))
    assert low > usual > high
