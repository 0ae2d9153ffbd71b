"""The processors against transformers' own, and their bounds."""

import functools
import io
import itertools
import json
import re
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.pictures import SIZES, VIDEOS, filmed, frames, picture, samples, saved
from support.processors import PUBLISHED, processor, runs, tokens

from stretto.core.errors import ContextExceededError, ModelError
from stretto.core.media import Run
from stretto.weights.convert.vision.processing import processing_keys

FIXTURES = Path(__file__).parents[1] / "fixtures" / "processors"
ROOM = 10**6
QWEN_MARKERS = re.compile(r"<\|vision_(?:start|end)\|>|.")  # the fixtures' tokens


@functools.cache
def recorded(name):
    return json.loads((FIXTURES / f"{name}.json").read_text())


def photo(width, height):
    return saved(Image.fromarray(picture(width, height)), "BMP")


def blank(width, height):
    return saved(Image.new("L", (width, height), 90), "BMP")


def keys_from(folder, name, config=None, **files):
    for stem, content in (files | {"config": config or {}}).items():
        (folder / f"{stem}.json").write_text(json.dumps(content))
    return processing_keys(folder, PUBLISHED[name][0])


def checksum(numbers):
    return zlib.crc32(np.asarray(numbers, "<i4").tobytes())


def spelled(medium, placeholder):
    groups = itertools.groupby(medium, lambda part: isinstance(part, Run))
    parts = [(is_run, list(group)) for is_run, group in groups]
    assert all(is_run or len(group) == 1 for is_run, group in parts)
    return "".join(f"{placeholder}*{tokens(g)}" if is_run else g[0] for is_run, g in parts)


def positions(medium):
    places, at = [], 0
    for part in medium:
        if isinstance(part, Run):
            cells = (divmod(index, part.columns) for index in range(part.length))
            places += [(at + part.time, at + row, at + column) for row, column in cells]
            at += part.advance
        else:
            count = len(QWEN_MARKERS.findall(part))
            places += [(at + index,) * 3 for index in range(count)]
            at += count
    return places


def assert_as_recorded(medium, placeholder, name, case):
    expected = recorded(name)["x".join(map(str, case))]
    assert spelled(medium, placeholder) == expected["text"], case
    tiles = list({id(run.tile): run.tile for run in runs(medium)}.values())
    if "order" in expected:
        number = {id(tile): index for index, tile in enumerate(tiles)}
        order = [
            -1 if row == 576 else number[id(run.tile)] * 576 + row
            for run in runs(medium)
            for row in range(run.first, run.first + run.length)
        ]
        assert checksum(order) == expected["order"], case
    else:  # each tile is read once, from its start
        for _, group in itertools.groupby(runs(medium), lambda run: id(run.tile)):
            own = list(group)
            assert [run.first for run in own] == [tokens(own[:n]) for n in range(len(own))]
    if "positions" in expected:
        assert checksum(positions(medium)) == expected["positions"], case
    pixels = [tile.values for tile in tiles]
    assert [len(pixels), *pixels[0].shape] == expected["shape"], case
    wanted = np.frombuffer(bytes.fromhex(expected["samples"]), np.uint8)
    errors = np.abs(samples(pixels).astype(int) - wanted)
    assert errors.max() <= 2, case
    assert errors.mean() < 0.1, case


@pytest.mark.parametrize("name", PUBLISHED)
def test_images_match_transformers_from_llama_cpp_s_keys(name):
    family = processor(name)
    for size in SIZES:
        medium = family.image(photo(*size), ROOM)
        assert_as_recorded(medium, family.placeholder, name, size)
        assert family.cost(size) == tokens(medium)


@pytest.mark.parametrize("name", [*PUBLISHED, "llava-padded"])
def test_images_match_transformers_from_converted_keys(name, tmp_path):
    kind = name.removesuffix("-padded")
    config = recorded(name)["processor_config"]
    keys = keys_from(tmp_path, kind, processor_config=config)
    assert keys["clip.vision.image_mean"] == config["image_processor"]["image_mean"]
    assert keys["clip.vision.image_std"] == config["image_processor"]["image_std"]
    family = processor(kind, keys)
    for size in SIZES if name == "llava-padded" else [(113, 57)]:
        assert_as_recorded(family.image(photo(*size), ROOM), family.placeholder, name, size)


@pytest.mark.parametrize(
    "name", ["smolvlm", "qwen2vl", "qwen25vl", "qwen3vl", "gemma4", "internvl"]
)
def test_videos_match_transformers(name):
    family = processor(name)
    for case in VIDEOS:
        medium = family.video(filmed(frames(*case[:3]), case[3]), ROOM)
        assert_as_recorded(medium, family.video_placeholder, name, case)


def test_a_family_without_video_gets_frames_with_times():
    medium = processor("llava").video(filmed(frames(40, 22, 16), 2), 2400)
    assert spelled(medium, "F") == "00:01 F*576\n00:03 F*576\n00:05 F*576\n00:07 F*576"


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_video_fits_its_room(name):
    family, file = processor(name), filmed(frames(200, 120, 2).repeat(60, 0), 1).getvalue()
    for room in 620, 1300:
        medium = family.video(io.BytesIO(file), room)
        text = re.sub(r"<[^ >]+>|\[IMG\w+\]", "_", "".join(p for p in medium if isinstance(p, str)))
        assert room / 3 < tokens(medium) + len(text) <= room
    with pytest.raises(ContextExceededError):
        family.video(io.BytesIO(file), 2)


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_single_frame_is_a_video(name):
    assert tokens(processor(name).video(filmed(frames(40, 22, 1), 25), ROOM)) > 0


@pytest.mark.parametrize("name", PUBLISHED)
def test_any_shape_works(name):
    family = processor(name)
    for size in (1, 65_535), (65_535, 1):
        medium = family.image(blank(*size), ROOM)
        assert 0 < tokens(medium) == family.cost(size) <= 4096
        assert runs(medium)[0].tile.values.max() == 90


@pytest.mark.parametrize("name", sorted(PUBLISHED.keys() - {"gemma3", "llava"}))
def test_the_flags_bound_an_image(name):
    sizes = [*SIZES, (1, 9000), (9000, 8000)]
    for most in 600, 1000, 1777:
        family = processor(name, most_tokens=most)
        assert max(map(family.cost, sizes)) <= most
    assert processor(name, most_tokens=3000).cost((9000, 8000)) > 1000
    family = processor(name, least_tokens=1400, most_tokens=3000)
    assert 1300 <= tokens(family.image(blank(40, 30), ROOM)) <= 3000


def test_a_bound_below_one_tile_leaves_the_overview():
    for name, length in ("smolvlm", 64), ("internvl", 256), ("llava-next", 576):
        assert tokens(processor(name, most_tokens=1).image(blank(900, 700), ROOM)) == length


def test_qwen_s_bound_can_be_raised():
    assert processor("qwen3vl").cost((4096, 4096)) == 4096
    assert processor("qwen3vl", most_tokens=20_000).cost((4096, 4096)) == 16384


def test_an_image_without_room_is_refused_from_its_header():
    header = blank(1000, 1000)
    header.truncate(1200)
    with pytest.raises(ContextExceededError) as caught:
        processor("smolvlm").image(header, 1087)
    assert caught.value.prompt_tokens == 17 * 64


def test_which_images_are_read_both_ways(tmp_path):
    def both_ways(name, **given):
        return runs(processor(name, **given).image(blank(8, 8), ROOM))[0].both_ways

    small = {"gemma4.embedding_length_per_layer_input": 256}
    config = {"text_config": {"use_bidirectional_attention": "vision"}}
    assert both_ways("gemma3") and both_ways("gemma4") and not both_ways("qwen3vl")
    assert not both_ways("gemma4", language=small)
    assert not both_ways("gemma4", keys=keys_from(tmp_path, "gemma4"))
    assert both_ways("gemma4", language=small, keys=keys_from(tmp_path, "gemma4", config))


def test_older_checkpoints_keep_their_settings_in_other_files(tmp_path):
    keys = keys_from(
        tmp_path,
        "qwen25vl",
        {"vision_config": {"tokens_per_second": 4}},
        preprocessor_config={"min_pixels": 784 * 9, "max_pixels": 784 * 100, "image_mean": 0.25},
        video_preprocessor_config={"fps": 1},
    )
    assert keys["clip.vision.image_mean"] == [0.25] * 3
    family = processor("qwen25vl", keys)
    assert [family.cost((side, side)) for side in (28, 2000)] == [9, 100]
    assert [run.time for run in runs(family.video(filmed(frames(9, 9, 12), 2), ROOM))] == [0, 8, 16]
    with pytest.raises(ModelError, match=r"preprocessor_config\.json: max_pixels"):
        keys_from(tmp_path, "qwen25vl", preprocessor_config={"max_pixels": -1})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"clip.projector_type": "resampler"}, "the projector 'resampler'"),
        ({"clip.vision.patch_size": 0}, "patch_size is 0"),
        ({"clip.vision.patch_size": 999}, "too small"),
        ({"clip.vision.image_grid_pinpoints": [336, 5]}, "not whole tiles"),
        ({"stretto.processor.resample": 9}, "resample is 9"),
    ],
)
def test_bad_metadata_is_refused(keys, message):
    with pytest.raises(ModelError, match=message):
        processor("llava", keys)


def test_crossed_bounds_are_refused():
    with pytest.raises(ModelError, match="--image-min-tokens"):
        processor("qwen2vl", least_tokens=9, most_tokens=8)


def test_an_image_that_is_read_both_ways_fits_one_step():
    assert 1900 < tokens(processor("gemma4", most_tokens=4096).image(blank(8, 8), ROOM)) <= 2048
