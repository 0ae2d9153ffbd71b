"""Sound files as people have them."""

import io
import struct
import wave

import av
import numpy as np
import pytest
from support.seeded import seeded_speech
from support.whisper import sound_file

from stretto.media.audio.decoding import Resampler, Sound
from stretto.media.errors import MediaError

SAMPLES = seeded_speech(2)


def decoded(data, most_seconds=60):
    with Sound(io.BytesIO(data), most_seconds) as sound:
        return np.concatenate(list(sound))


@pytest.mark.parametrize(
    ("container", "codec", "rate", "layout", "error"),
    [
        ("wav", "pcm_s16le", 16000, "mono", 0.001),
        ("wav", "pcm_s24le", 96000, "5.1", 0.02),
        ("wav", "pcm_f32le", 44100, "stereo", 0.02),
        ("wav", "pcm_mulaw", 8000, "mono", 0.1),
        ("flac", "flac", 48000, "7.1", 0.02),
        ("mp3", "libmp3lame", 44100, "stereo", 0.1),
        ("ogg", "libopus", 48000, "mono", 0.15),
        ("webm", "libopus", 48000, "stereo", 0.15),
        ("ipod", "aac", 22050, "stereo", 0.15),
        ("ipod", "alac", 44100, "stereo", 0.02),
    ],
)
def test_every_form_gives_the_same_sound(container, codec, rate, layout, error):
    samples = decoded(sound_file(SAMPLES, container, codec, rate, layout))
    assert 0 <= len(samples) - len(SAMPLES) < 1000
    assert (samples[: len(SAMPLES)] - SAMPLES).std() < error * SAMPLES.std()


@pytest.mark.parametrize(
    ("gains", "layout", "level"),
    [
        ((1, -1), "stereo", 1),
        ((0.5, -1), "stereo", 0.75),
        ((0, 1), "stereo", 0.5),
        ((0, 0, 1, 0, -1, 1), "5.1", 0.5),
    ],
)
def test_a_channel_with_inverted_phase_cancels_nothing(gains, layout, level):
    channels = np.outer(np.float32(gains), SAMPLES)
    np.testing.assert_allclose(
        decoded(sound_file(channels, layout=layout)), level * SAMPLES, atol=1e-4
    )


def test_other_channels_are_averaged_even_with_opposite_offsets():
    channels = np.stack([SAMPLES / 9 + 0.5, (SAMPLES + seeded_speech(2, seed=1)) / 9 - 0.5])
    samples = decoded(sound_file(channels, layout="stereo"))
    np.testing.assert_allclose(samples, channels.mean(axis=0), atol=1e-4)


@pytest.mark.parametrize("form", [("mp3", "libmp3lame"), ("adts", "aac"), ("flac", "flac"), ()])
def test_a_large_cover_changes_nothing(form):
    tag, data = b"ID3\3\0\0\1\0\0\5" + bytes(2**21 + 5), sound_file(SAMPLES, *form)
    assert np.array_equal(decoded(tag + data), decoded(data))


def test_a_track_that_begins_late_and_pauses_keeps_to_the_clock_of_its_file():
    with av.open(data := io.BytesIO(), "w", "matroska") as file:
        late, other = (file.add_stream("pcm_f32le", 16000, layout="mono") for _ in range(2))
        for stream, second in (other, 0), (late, 3), (late, 7):
            frame = av.AudioFrame.from_ndarray(SAMPLES[None], "flt", "mono")
            frame.sample_rate, frame.pts = 16000, second * 16000
            file.mux(stream.encode(frame))
    wanted = np.concatenate([np.zeros(48000), SAMPLES, np.zeros(32000), SAMPLES])
    assert np.array_equal(decoded(data.getvalue()), wanted)


def test_a_wav_that_was_streamed_has_no_length():
    data = bytearray(clean := sound_file(SAMPLES))
    for at in 4, data.index(b"data") + 4:
        struct.pack_into("<I", data, at, 0xFFFFFFFF)
    assert np.array_equal(decoded(data), decoded(clean))


def test_recordings_that_were_joined_may_differ_in_form():
    forms = (44100, "stereo"), (16000, "mono")
    data = b"".join(sound_file(SAMPLES, "mp3", "libmp3lame", *form) for form in forms)
    assert len(decoded(data)) == pytest.approx(2 * len(SAMPLES), rel=0.1)


def test_an_interrupted_recording_gives_what_it_has():
    data = sound_file(SAMPLES)
    samples = decoded(data[: len(data) * 3 // 4])
    assert len(samples) > len(SAMPLES) // 2
    assert np.array_equal(samples, decoded(data)[: len(samples)])


def with_a_hole(data):
    return data[: len(data) // 4] + data[len(data) * 3 // 4 :]


def with_channels(count):
    with wave.open(data := io.BytesIO(), "wb") as file:
        file.setparams((count, 2, 16000, 0, "NONE", ""))
        file.writeframes(bytes(200 * count))
    return data.getvalue()


def scrambled(data):
    return data[:9000] + np.random.default_rng(0).bytes(len(data) - 9000)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "the file is empty"),
        (b"Dear all,\nthe minutes are attached.\n" * 50, "corrupt, or not WAV, MP3"),
        (b"ffconcat version 1.0\nfile other.wav\n", "corrupt, or not WAV, MP3"),
        (sound_file(SAMPLES)[:78], "no samples"),
        (sound_file(SAMPLES, "ipod", "aac")[:3000], "corrupt"),
        (scrambled(sound_file(SAMPLES, "flac", "flac")), "corrupt or cut short: it ends at"),
        (sound_file(SAMPLES * np.nan, "wav", "pcm_f32le"), "not numbers"),
        (sound_file(SAMPLES * 2**15, "wav", "pcm_f32le"), "scale them to within -1 and 1"),
        (with_a_hole(sound_file(seeded_speech(8), "flac", "flac")), "corrupt from 1 s to 6 s"),
        (with_channels(65), "65 channels, and the limit is 64"),
    ],
    ids=range(10),
)
def test_a_bad_file_names_its_cause(data, cause):
    with pytest.raises(MediaError, match=cause):
        decoded(data)


def test_the_limit_holds_whether_or_not_the_length_is_stated():
    with pytest.raises(MediaError, match=r"longer than the limit of 0\.5 s"):
        Sound(io.BytesIO(sound_file(SAMPLES)), 0.5)
    with pytest.raises(MediaError, match=r"longer than the limit of 0\.5 s"):
        decoded(sound_file(SAMPLES, "adts", "aac"), 0.5)


def test_a_stream_is_resampled_alike_however_it_is_cut():
    def resampled(cuts):
        resampler = Resampler(24000)
        return np.concatenate([*map(resampler.feed, np.split(SAMPLES, cuts)), resampler.finish()])

    whole = resampled([])
    assert len(whole) == pytest.approx(len(SAMPLES) * 2 / 3, abs=1)
    np.testing.assert_allclose(resampled([1, 1, 2, 50, 481, 9000]), whole, atol=1e-6)
