"""Videos and animations: the right frames, from any kind of file, without decoding it all."""

import io
import random
import sys

import av
import numpy as np
import pytest
from PIL import Image
from support.pictures import filmed, frames, saved

from stretto.media import clips, video
from stretto.media.clips import open_clip
from stretto.media.errors import MediaError


def numbered(count):
    """Each frame shows its number in binary, as stripes that survive compression."""
    for number in range(count):
        bits = (number >> np.arange(12) & 1).astype(np.uint8)
        yield np.tile(255 * bits.repeat(8)[None, :, None], (32, 1, 3))


def numbers(clip, indices):
    rows = (np.asarray(frame)[16, 4::8, 0] > 128 for frame in clip.frames(indices))
    return [int(row @ 2 ** np.arange(12)) for row in rows]


def keys_every(count):
    def prepare(stream):
        stream.options = {"g": str(count), "x264-params": "scenecut=0", "preset": "veryfast"}

    return prepare


@pytest.fixture
def decoded(monkeypatch):
    times, decode = [], video.Video._decode

    def counted(self, skips_to_key):
        for timed in decode(self, skips_to_key):
            times.append(timed.seconds)
            yield timed

    monkeypatch.setattr(video.Video, "_decode", counted)
    return times


@pytest.mark.parametrize(
    ("container", "codec", "options"),
    [
        ("mp4", "libx264", {}),
        ("mp4", "libx264", {"movflags": "frag_keyframe+empty_moov"}),
        ("matroska", "libx264", {}),
        ("matroska", "libx264", {"live": "1"}),  # no duration, count or index
        ("webm", "libvpx", {}),
        ("avi", "mpeg4", {}),
        ("mpegts", "libx264", {}),
        ("flv", "libx264", {}),
        ("h264", "libx264", {}),  # no time stamps
    ],
)
def test_the_frames_asked_for_are_given(container, codec, options):
    file = filmed(numbered(250), 25, container, codec, prepare=keys_every(20), **options)
    indices = [0, 1, 1, 19, 77, 80, 160, 249]
    with open_clip(file) as clip:
        assert (clip.size, clip.count, clip.rate) == ((96, 32), 250, pytest.approx(25))
        assert numbers(clip, indices) == indices


@pytest.mark.parametrize(("spacing", "most"), [(10, 200), (2000, 3 * 1500)])
def test_a_long_video_seeks_where_that_pays(decoded, spacing, most):
    file = filmed(numbered(1500), 10, "mp4", "libx264", prepare=keys_every(spacing))
    indices = list(range(7, 1500, 149))
    with open_clip(file) as clip:
        assert numbers(clip, indices) == indices
    assert len(decoded) < most


def test_a_recording_may_start_between_key_frames():
    whole = filmed(numbered(250), 25, "mpegts", "libx264", prepare=keys_every(100)).getvalue()
    with open_clip(io.BytesIO(whole[len(whole) // 188 // 10 * 188 :])) as clip:
        assert numbers(clip, [0, clip.count - 1]) == [100, 249]


@pytest.mark.parametrize("angle", [90, 180, -90])
def test_a_phone_s_rotation(angle):
    pixels = frames(40, 22, 1)
    file = filmed(pixels, 25, prepare=lambda stream: stream.set_display_rotation(angle))
    with open_clip(file) as clip:
        [frame] = clip.frames([0])
        assert frame.size == clip.size
        assert np.array_equal(frame, np.rot90(pixels[0], angle // 90))


@pytest.mark.parametrize("kind", ["GIF", "WEBP", "PNG"])
def test_an_animation_keeps_its_timing(kind, monkeypatch):
    first, *rest = map(Image.fromarray, numbered(4))
    file = saved(first, kind, save_all=True, append_images=rest, duration=[100, 1000, 400, 500])
    with open_clip(file) as clip:
        assert (clip.count, clip.rate) == (4, 2)
        assert numbers(clip, range(4)) == [1, 1, 2, 3]
    monkeypatch.setattr(clips, "MOST_ANIMATED_FRAMES", 3)
    file.seek(0)
    with pytest.raises(MediaError, match="the limit is 3 frames"), open_clip(file):
        pass


def test_a_playlist_opens_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.ts").write_bytes(filmed(numbered(5), 25, "mpegts", "libx264").getvalue())
    for name, text in {
        "list.ffconcat": "ffconcat version 1.0\nfile a.ts\n",
        "list.m3u8": "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\na.ts\n#EXT-X-ENDLIST\n",
    }.items():
        (path := tmp_path / name).write_text(text)
        with (
            path.open("rb") as file,
            pytest.raises(MediaError, match="not an MP4"),
            open_clip(file),
        ):
            pass


def test_sound_alone_is_refused():
    file = io.BytesIO()
    with av.open(file, "w", format="matroska") as output:
        stream = output.add_stream("pcm_s16le", 8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), layout="mono")
        silence.sample_rate = 8000
        output.mux(stream.encode(silence))
    file.seek(0)
    with pytest.raises(MediaError, match="no video track"), open_clip(file):
        pass


@pytest.mark.parametrize("container", ["mp4", "matroska"])
def test_a_video_cut_short_is_refused(container):
    whole = filmed(numbered(250), 25, container, "libx264", prepare=keys_every(20)).getvalue()
    file = io.BytesIO(whole[: len(whole) // 2])
    with pytest.raises(MediaError, match=r"corrupt|cut short"), open_clip(file) as clip:
        numbers(clip, [0, 240])


@pytest.mark.parametrize("container", ["mp4", "matroska", "mpegts"])
def test_damage_is_never_another_error(container):
    whole, rng = filmed(numbered(20), 5, container, "libx264").getvalue(), random.Random(0)
    refused = 0
    for _ in range(30):
        damaged = bytearray(whole)
        for _ in range(len(whole) // 100):
            damaged[rng.randrange(len(whole))] = rng.randrange(256)
        try:
            with open_clip(io.BytesIO(damaged)) as clip:
                assert len(list(clip.frames([0, clip.count - 1]))) == 2
        except MediaError:
            refused += 1
    assert refused


def test_decoding_has_a_time_limit(monkeypatch):
    monkeypatch.setattr(video, "MOST_SECONDS", 0)
    with pytest.raises(MediaError, match="limit of 0 s"), open_clip(filmed(numbered(2), 25)):
        pass


def test_without_pyav_the_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "stretto.media.video")
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(MediaError, match="the extra `video`"), open_clip(io.BytesIO(b"video")):
        pass
