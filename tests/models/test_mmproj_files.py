"""mmproj files as llama.cpp's converters have written them, and ones that must be refused."""

import re

import numpy as np
import pytest
from support.matching import opened, weights, with_keys, with_tensors
from support.models import cpu, reference
from support.vision import cases, encoded, language, projector

from stretto.core.errors import ModelError
from stretto.core.media import Tile
from stretto.media.processors import processors_for
from stretto.media.processors.llava import Llava
from stretto.models import build_network
from stretto.models.stages import chain
from stretto.models.vision import open_encoder
from stretto.weights.model_file import ModelFile


def mmproj(name, output_type="bf16"):
    return ModelFile.open(projector(name, output_type))


def encoder_of(file, name, backend=None):
    network = build_network(ModelFile.open(language(name)))
    encoder = open_encoder(file, network.source)
    if backend:
        encoder.load(backend(network).stage)
    return encoder


def encoding(file, name, backend=reference):
    return encoded(encoder_of(file, name, backend), cases(name)["square"]["tiles"][0])


def assert_same(variant, name):
    assert np.abs(encoding(variant, name) - encoding(mmproj(name), name)).max() < 1e-5


@pytest.mark.parametrize("name", ["smolvlm", "gemma3", "qwen25vl", "llava"])
def test_older_files_swap_the_names_of_up_and_down(name, tmp_path):
    other = {"ffn_up": "ffn_down", "ffn_down": "ffn_up"}
    tensors = {
        re.sub("ffn_(up|down)", lambda match: other[match[0]], tensor): values
        for tensor, values in weights(mmproj(name)).items()
    }
    assert_same(with_tensors(mmproj(name), tensors, tmp_path), name)


def test_queries_keys_and_values_may_be_fused(tmp_path):
    tensors = weights(file := mmproj("gemma3"))
    for query in [name for name in tensors if ".attn_q." in name]:
        parts = [tensors.pop(query.replace("attn_q", f"attn_{part}")) for part in "qkv"]
        tensors[query.replace("attn_q", "attn_qkv")] = np.concatenate(parts)
    assert_same(with_tensors(file, tensors, tmp_path), "gemma3")


def test_an_audio_encoder_in_the_same_file_is_left_alone(tmp_path):
    audio = dict.fromkeys(["a.blk.0.ln1.weight", "mm.a.input_projection.weight"], np.ones(8))
    file = with_tensors(mmproj("gemma4"), weights(mmproj("gemma4")) | audio, tmp_path)
    keys = {"projector_type": None, "vision.projector_type": "gemma4v", "use_gelu": None}
    assert_same(with_keys(file, keys | {"audio.projector_type": "gemma4a"}), "gemma4")


def test_the_oldest_qwen2_files_name_a_wrong_activation_and_have_an_empty_table(tmp_path):
    tensors = weights(file := mmproj("qwen2vl")) | {"v.position_embd.weight": np.zeros((10, 10))}
    keys = {"use_silu": True, "vision.spatial_merge_size": None, "vision.feed_forward_length": 0}
    assert_same(with_keys(with_tensors(file, tensors, tmp_path), keys), "qwen2vl")


@pytest.mark.parametrize("counted", [2, 3])
def test_older_llava_files_have_dropped_their_last_block(counted):
    keys = {"projector_type": None, "vision.feature_layer": None, "vision.block_count": counted}
    assert_same(with_keys(mmproj("llava"), keys), "llava")


def test_the_oldest_llava_files_name_no_projector_and_still_get_its_processor():
    file = with_keys(mmproj("llava"), {"projector_type": None})
    processors = processors_for(file, ModelFile.open(language("llava")))
    assert isinstance(processors.vision, Llava)


def test_blocks_after_llavas_feature_layer_are_not_run(tmp_path):
    tensors = weights(file := mmproj("llava"))
    tensors |= {name.replace("blk.1", "blk.2"): values for name, values in tensors.items()}
    tensors |= dict.fromkeys(["v.post_ln.weight", "v.post_ln.bias"], np.ones(64))
    file = with_keys(with_tensors(file, tensors, tmp_path), {"vision.block_count": 3})
    assert_same(file, "llava")


@pytest.mark.parametrize("name", ["gemma3", "gemma4", "qwen35", "mistral3", "internvl"])
def test_matrices_may_be_quantized(name, isa):
    file, wanted = mmproj(name, "q8_0"), cases(name)["square"]["embeddings"]
    assert file.tensors["v.blk.0.ffn_up.weight"].format.name == "Q8_0"
    assert np.linalg.norm(encoding(file, name, cpu) - wanted) < 0.04 * np.linalg.norm(wanted)


def test_pixels_that_fill_no_patch_are_ignored():
    """As in SmolVLM 2.2B, whose 384 pixels hold 27 patches of 14."""
    (tile,) = cases("smolvlm")["square"]["tiles"]
    encoder = encoder_of(with_keys(mmproj("smolvlm"), {"vision.image_size": 70}), "smolvlm", cpu)
    padded = Tile(np.pad(tile.values, [(0, 0), (0, 6), (0, 6), (0, 0)]))
    assert np.array_equal(encoded(encoder, padded), encoding(mmproj("smolvlm"), "smolvlm", cpu))


def test_an_encoding_pauses_after_each_chunk_and_may_be_abandoned():
    network = build_network(ModelFile.open(language("qwen3vl")))
    encoder, backend, calls = open_encoder(mmproj("qwen3vl"), network.source), cpu(network), []

    def stage(part):
        run = backend.stage(part)
        return lambda span: calls.append(len(span.tokens)) or run(span)

    encoder.load(stage)
    small = cases("qwen3vl")["wide"]["tiles"][0]
    before, large = encoded(encoder, small), Tile(np.zeros((1, 256, 256, 3), np.uint8))
    work = encoder.encode(large)
    for _ in range(17):
        calls.clear()
        next(work)
        assert len(calls) == 1
        assert calls[0] <= chain.CHUNK_ROWS
    assert np.array_equal(encoded(encoder, small), before)


@pytest.mark.parametrize(
    ("name", "shape", "problem"),
    [
        ("smolvlm", (1, 64, 56, 3), "56x64 pixels, not 64x64"),
        ("smolvlm", (2, 64, 64, 3), "up to 1 RGB"),
        ("qwen35", (3, 32, 32, 3), "up to 2 RGB"),
        ("qwen35", (1, 32, 32, 4), "RGB"),
        ("qwen35", (1, 32, 40, 3), "multiples of 16"),
        ("qwen35", (1, 0, 32, 3), "multiples of 16"),
        ("gemma4", (1, 24, 5136, 3), "up to 5120"),
    ],
)
def test_a_tile_of_the_wrong_shape_is_refused(name, shape, problem):
    with pytest.raises(ValueError, match=problem):
        encoder_of(mmproj(name), name).rows(Tile(np.zeros(shape, np.uint8)))


@pytest.mark.parametrize(
    ("name", "keys", "problem"),
    [
        ("smolvlm", {"projector_type": "resampler"}, "'resampler', which is not supported.*gemma3"),
        ("smolvlm", {"vision.embedding_length": 2**30}, "embedding_length"),
        ("smolvlm", {"vision.block_count": 2**30}, "v.blk.2.ln1.weight is missing"),
        ("smolvlm", {"vision.block_count": 1}, "the tensor 'v.blk.1"),
        ("smolvlm", {"vision.attention.head_count": 7}, "7 heads"),
        ("smolvlm", {"vision.image_size": 128}, "position_embd"),
        ("smolvlm", {"vision.projector.scale_factor": 4}, "mm.model.fc"),
        ("smolvlm", {"vision.image_std": [0.5, 0.0, 0.5]}, "image_std"),
        ("gemma3", {"vision.projector.scale_factor": 3}, "8 patches cannot be merged by 3"),
        ("gemma4", {"vision.projector.scale_factor": 2**20}, "scale_factor"),
        ("qwen35", {"vision.patch_size": 2**20}, "patch_embd"),
        ("qwen35", {"vision.attention.head_count": 32}, "in 2 dimensions"),
        ("qwen25vl", {"vision.window_size": 20}, "holds no token"),
        ("llava", {"vision.feature_layer": [1, 2]}, r"layers \[1, 2\]"),
    ],
)
def test_a_bad_key_is_named(name, keys, problem):
    with pytest.raises(ModelError, match=problem):
        encoder_of(with_keys(mmproj(name), keys), name)


@pytest.mark.parametrize(
    ("name", "model", "problem"),
    [
        ("qwen3vl", "qwen35", "2 DeepStack layers, not 0"),
        ("qwen35", "qwen3vlmoe", "0 DeepStack layers, not 1"),
        ("qwen2vl", "llava", "M-RoPE"),
    ],
)
def test_another_models_projector_is_refused(name, model, problem):
    with pytest.raises(ModelError, match=f"does not fit .*{problem}"):
        encoder_of(mmproj(name), model)


def test_embeddings_of_another_width_are_refused():
    source = build_network(ModelFile.open(language("llava"))).source
    source.file = with_keys(source.file, {"embedding_length": 96})
    with pytest.raises(ModelError, match="64 wide, not 96"):
        open_encoder(mmproj("llava"), source)


def test_a_language_model_is_not_a_projector():
    with pytest.raises(ModelError, match="'qwen2', and not a projector"):
        encoder_of(opened("qwen2"), "llava")


@pytest.mark.parametrize("limit", [np.nan, 9.0])
def test_clipping_limits_are_checked(limit, tmp_path):
    tensors = weights(mmproj("gemma4")) | {"v.blk.1.attn_k.input_min": np.array([limit])}
    with pytest.raises(ModelError, match=r"v\.blk\.1\.attn_k"):
        encoder_of(with_tensors(mmproj("gemma4"), tensors, tmp_path), "gemma4")


@pytest.mark.parametrize(
    ("name", "keys", "problem"),
    [
        ("qwen2vl", {"rope.dimension_sections": [4, 6, 7, 0]}, "sections of"),
        ("qwen3vl", {"rope.dimension_sections": [4, -1, 7, 0]}, "dimension_sections"),
        ("qwen3vl", {"n_deepstack_layers": 3}, "3 deep inputs"),
    ],
)
def test_the_language_halfs_keys_are_checked(name, keys, problem):
    with pytest.raises(ModelError, match=problem):
        build_network(with_keys(ModelFile.open(language(name)), keys))
