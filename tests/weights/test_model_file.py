"""Reading GGUF files, sound and broken."""

import shutil
import struct

import gguf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.models import TINY, tiny_variant

from stretto.core.errors import ModelError
from stretto.core.settings import EngineSettings
from stretto.engine.model import load_model
from stretto.weights.model_file import ModelFile

DATA = TINY.read_bytes()
HEADER_SIZE = gguf.GGUFReader(TINY).data_offset


def refusal(path):
    with pytest.raises(ModelError) as caught:
        load_model(path, EngineSettings(threads=1))
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_we_read_what_the_gguf_package_reads():
    ours, theirs = ModelFile.open(TINY), gguf.GGUFReader(TINY)
    fields = {key: f.contents() for key, f in theirs.fields.items() if not key.startswith("GGUF.")}
    assert ours.metadata == fields
    assert {name: t.data.tobytes() for name, t in ours.tensors.items()} == {
        t.name: t.data.tobytes() for t in theirs.tensors
    }


def test_a_file_needs_no_extension(tmp_path):
    assert (
        load_model(shutil.copyfile(TINY, tmp_path / "sha256-0a1b"), EngineSettings()).context
        == 4096
    )


def test_split_files(tmp_path):
    tiny_variant(tmp_path / "tiny.gguf", split_max_tensors=12)
    parts = sorted(tmp_path.iterdir())
    assert len(parts) == 3
    for part in parts[:2]:
        joined = ModelFile.open(part).tensors
        for name, tensor in ModelFile.open(TINY).tensors.items():
            assert np.array_equal(joined[name].to_floats(), tensor.to_floats())
    assert "one of 3 parts" in refusal(shutil.copyfile(parts[0], tmp_path / "renamed.gguf"))
    parts[2].unlink()
    assert "tiny-00003-of-00003.gguf does not exist" in refusal(parts[0])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"\n<!doctype html>", "a web page"),
        (DATA[:6], "cut off"),
        (DATA[:3000], "cut off"),
        (DATA[:-1], f"cut off ({len(DATA) - 1:,} of {len(DATA):,} bytes)"),
        (b"GGUF" + struct.pack("<I", 9) + DATA[8:], "version 9"),
        (DATA[:8] + struct.pack("<Q", 2**60) + DATA[16:], "corrupt"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_is_named(content, cause, tmp_path):
    (tmp_path / "model.gguf").write_bytes(content)
    assert cause in refusal(tmp_path / "model.gguf")


@pytest.mark.parametrize(
    ("metadata", "tensors", "cause"),
    [
        ({"general.architecture": "mamba"}, {}, "family 'mamba'"),
        ({"general.type": "adapter"}, {}, "type 'adapter'"),
        ({"llama.block_count": None}, {}, "llama.block_count is missing"),
        ({"llama.block_count": "three"}, {}, "wrong type"),
        ({"llama.block_count": 2}, {}, "the tensor 'blk.2."),
        ({"llama.attention.head_count": 0}, {}, "head_count is 0"),
        ({"llama.rope.scaling.type": "spiral"}, {}, "'spiral'"),
        ({"tokenizer.ggml.model": "rwkv"}, {}, "'rwkv'"),
        ({"tokenizer.ggml.pre": "novel"}, {}, "pre-tokenizer 'novel'"),
        ({"tokenizer.ggml.merges": ["no such"]}, {}, "vocabulary is broken"),
        ({}, {"output_norm.weight": None}, "output_norm.weight is missing"),
        ({}, {"output.weight": np.ones((511, 128))}, "shape (511, 128), not (512, 128)"),
        ({}, {"output_norm.weight": np.full(128, np.nan)}, "not numbers"),
        (
            {},
            {"output.weight": (np.zeros((512, 160), np.uint8), gguf.GGMLQuantizationType.Q8_1)},
            "Q8_1",
        ),
    ],
)
def test_a_model_that_we_cannot_run_is_named(metadata, tensors, cause, tmp_path):
    assert cause in refusal(tiny_variant(tmp_path / "model.gguf", metadata, tensors))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@settings(max_examples=400)
@given(
    st.integers(0, 1100) | st.integers(HEADER_SIZE - 2400, HEADER_SIZE),
    st.binary(min_size=1, max_size=4),
)
def test_a_damaged_header_loads_or_is_refused(tmp_path, offset, damage):
    path = tmp_path / "damaged.gguf"
    path.unlink(missing_ok=True)
    path.write_bytes(DATA[:offset] + damage + DATA[offset + len(damage) :])
    try:
        assert load_model(path, EngineSettings(threads=1, context=64)).context == 64
    except ModelError as error:
        assert "\n" not in str(error)
