"""Each audio fixture, from samples through our converter to logits, against its reference."""

import json
import shutil
import wave
from pathlib import Path

import numpy as np
import pytest
from support import vision
from support.clips import clip
from support.fixtures import fingerprints
from support.listeners import AUDIO, AUDIO_FOLDERS, cases, checkpoint, language, projector
from support.matching import EXACT, KERNELS, distance, weights, with_keys, with_tensors
from support.models import cpu, reference
from support.vision import encoded

from stretto.core.batch import GIVEN, Batch, Capacity, Given, Span, pages_for
from stretto.core.errors import ModelError
from stretto.core.media import Run, Tile
from stretto.media.processors import AUDIO_FAMILIES, audio_projector, processors_for
from stretto.models import build_network
from stretto.models.encoders import Encoders
from stretto.models.stages import chain
from stretto.weights.convert import convert, convert_projector, has_projector
from stretto.weights.model_file import ModelFile

SHARED = Path(__file__).parents[3] / "shared/fixtures"
PLACEHOLDERS = {"qwen2-audio": 504, "voxtral": 507}


class Loaded:
    def __init__(self, model, file, backend, **options):
        network = build_network(ModelFile.open(model))
        self.backend, self.encoder = backend(network, **options), Encoders(file, network.source)
        self.encoder.load(self.backend.stage)
        self.processor = processors_for(file, network.source.file).audio

    def embeddings(self, samples):
        blocks = np.array_split(samples, 7)
        runs = [run for run in self.processor.samples(blocks, 4096) if isinstance(run, Run)]
        rows = [encoded(self.encoder, run.tile) for run in runs]
        assert [len(own) for own in rows] == [self.encoder.rows(run.tile) for run in runs]
        assert [len(own) for own in rows] == [run.length for run in runs]
        return np.concatenate(rows)

    def logits(self, tokens, values, count=1):
        pages = list(range(pages_for(len(tokens))))
        self.backend.allocate(Capacity(len(pages), len(pages), 2))
        places = np.repeat(np.arange(len(tokens), dtype=np.int32)[:, None], 3, axis=1)
        span = Span(tokens.tolist(), 0, pages, count, pages, 1, 0, given=Given(values, places))
        self.backend.run(Batch([span]))
        return np.stack([self.backend.logits(row) for row in range(count)])


def mmproj(name, output_type="bf16"):
    return ModelFile.open(projector(name, output_type))


def loaded(name, backend, file=None, **options):
    return Loaded(language(name), file or mmproj(name), backend, **options)


def check(name, backend, titles, relative_bound, bound):
    for title in titles:
        model, case = loaded(name, backend), cases(name)[title]
        values, rows, wanted = model.embeddings(clip(title)), case["rows"], case["embeddings"]
        assert len(values) == np.sum(case["tokens"] == GIVEN), title
        assert np.abs(values[rows] - wanted).max() < relative_bound * wanted.std(), title
        assert distance(model.logits(case["tokens"], values), case["logprobs"][None]) < bound, title


def test_every_projector_has_a_fixture():
    assert {audio_projector(mmproj(name)) for name in AUDIO} == set(AUDIO_FAMILIES)


@pytest.mark.parametrize("name", AUDIO)
def test_the_reference_matches(name):
    titles = ["short"] if name == "voxtral" else ["short", "even", "tiny"]  # it always hears 30 s
    check(name, reference, titles, 2e-4, EXACT)


@pytest.mark.parametrize("name", AUDIO)
def test_the_kernels_match(name, isa):
    check(name, cpu, ["short"], 0.01, KERNELS)


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("name", AUDIO)
def test_the_gpu_matches(name, gpu):
    check(name, gpu, ["short"], 0.01, KERNELS)


@pytest.mark.slow
@pytest.mark.parametrize("name", AUDIO)
def test_the_shortest_clip_and_one_past_a_window_match(name):
    check(name, cpu, ["tiny", "long"], 0.01, KERNELS)


@pytest.mark.parametrize("name", AUDIO)
def test_the_bits_are_the_same_for_any_chunks_and_threads(name, monkeypatch):
    whole = loaded(name, cpu, threads=1).embeddings(clip("short"))
    monkeypatch.setattr(chain, "CHUNK_ROWS", 33 if name == "voxtral" else 7)
    assert np.array_equal(loaded(name, cpu, threads=3).embeddings(clip("short")), whole)


@pytest.mark.parametrize("name", AUDIO)
def test_matrices_may_be_quantized(name):
    file, case = mmproj(name, "q8_0"), cases(name)["short"]
    assert file.tensors["a.blk.0.ffn_up.weight"].format.name == "Q8_0"
    values = loaded(name, cpu, file).embeddings(clip("short"))[case["rows"]]
    assert np.linalg.norm(values - case["embeddings"]) < 0.04 * np.linalg.norm(values)


@pytest.mark.parametrize("name", AUDIO)
def test_one_sample_is_enough(name):
    assert np.isfinite(loaded(name, cpu).embeddings(np.ones(1, np.float32))).all()


@pytest.mark.parametrize("name", ["gemma4", "ultravox"])
def test_the_tensors_are_those_of_llama_cpps_converter(name):
    recorded = json.loads((AUDIO_FOLDERS / name / "llama_cpp.json").read_text())
    file = mmproj(name)
    assert {key: file.metadata[key] for key in recorded["keys"]} == pytest.approx(recorded["keys"])
    assert sum(fingerprints(file).values()) == pytest.approx(recorded["fingerprint"], abs=1e-3)


def test_gemma_4_sees_and_hears_from_one_file():
    model, case = loaded("gemma4", cpu), vision.cases("gemma4")["wide"]
    heard = model.embeddings(clip("short"))
    seen = encoded(model.encoder, case["tiles"][0])
    assert np.abs(seen - case["embeddings"]).max() < 0.01 * seen.std()
    assert np.array_equal(model.embeddings(clip("short")), heard)


def test_a_checkpoint_that_has_dropped_its_audio_weights_still_sees(tmp_path):
    folder = shutil.copytree(vision.checkpoint("gemma4"), tmp_path / "hf")
    shutil.copy(AUDIO_FOLDERS / "gemma4" / "config.json", folder)
    convert_projector(folder, path := tmp_path / "mmproj.gguf", "bf16", "gemma4")
    assert loaded("gemma4", reference, ModelFile.open(path)).processor is None


def test_an_unknown_audio_encoder_beside_an_image_encoder_is_left_alone():
    file = with_keys(mmproj("gemma4"), {"audio.projector_type": "gemma3na"})
    assert loaded("gemma4", cpu, file).processor is None


@pytest.mark.parametrize(
    ("name", "keys", "problem"),
    [
        ("voxtral", {"projector_type": "glma"}, "audio projector 'glma', which is not.*qwen2a"),
        ("voxtral", {"audio.projector.stack_factor": 2**30}, "mm.a.mlp.1"),
        ("voxtral", {"audio.block_count": 1}, "the tensor 'a.blk.1"),
        ("ultravox", {"audio.num_mel_bins": 128}, "a.conv1d.1"),
        ("gemma4", {"audio.block_count": 1}, "the tensor 'a.blk.1"),
        ("gemma4", {"audio.block_count": 2**30}, "a.blk.2.* is missing"),
        ("gemma4", {"audio.attention.head_count": 7}, "7 heads"),
    ],
)
def test_a_wrong_file_is_refused(name, keys, problem):
    with pytest.raises(ModelError, match=problem):
        loaded(name, reference, with_keys(mmproj(name), keys))


def test_a_file_for_another_model_or_window_is_refused(tmp_path):
    with pytest.raises(ModelError, match="128 wide, not 64"):
        loaded("gemma4", reference, mmproj("voxtral"))
    tensors = weights(file := mmproj("voxtral"))
    tensors["a.position_embd.weight"] = tensors["a.position_embd.weight"][:750]
    with pytest.raises(ModelError, match="750 positions"):
        loaded("voxtral", reference, with_tensors(file, tensors, tmp_path))


@pytest.mark.parametrize("name", AUDIO)
def test_a_tile_for_another_encoder_is_refused(name):
    encoder = loaded(name, reference).encoder
    for shape in (100, 64), (0, 128), (3001, 128), (1, 5, 5, 3):
        with pytest.raises(ValueError, match=r"another encoder|frames|images|pixels"):
            encoder.rows(Tile(np.zeros(shape, np.float32)))


@pytest.mark.parametrize(
    ("name", "change", "problem"),
    [
        ("ultravox", {"projector_ln_mid": None}, "projector_ln_mid = False"),
        ("ultravox", {"audio_latency_block_size": 100}, "audio_latency_block_size = 100"),
        ("voxtral", {"model_type": "granite_speech"}, "'granite_speech'.*qwen2_audio, voxtral"),
        ("voxtral", {"audio_config": {"num_hidden_layers": 3}}, "lacks the audio encoder's layers"),
        ("gemma4", {"audio_config": {"attention_context_right": 4}}, "attention_context_right"),
    ],
)
def test_the_converter_refuses_what_a_file_cannot_say(name, change, problem, tmp_path):
    folder = shutil.copytree(checkpoint(name), tmp_path / name)
    assert has_projector(folder)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | change))
    with pytest.raises(ModelError, match=problem):
        convert_projector(folder, tmp_path / "mmproj.gguf", "f16", name)


@pytest.fixture(
    scope="module",
    params=[
        *[("qwen2-audio", "gguf"), ("qwen2-audio", "hf"), ("voxtral", "gguf")],
        pytest.param(("voxtral", "hf"), marks=pytest.mark.slow),
    ],
    ids="/".join,
)
def shared_error(request, tmp_path_factory):
    """Of the embeddings, in their deviations, and of the log-probabilities at every position."""
    if not SHARED.is_dir():
        pytest.skip(f"{SHARED} is absent")
    name, form = request.param
    folder = files = SHARED / name
    if form == "hf":
        files = tmp_path_factory.mktemp(name)
        convert(folder / "hf", files / "model.gguf", "bf16", name)
        convert_projector(folder / "hf", files / "mmproj.gguf", "bf16", name)
    with wave.open(str(folder / "audio.wav")) as sound:
        samples = np.frombuffer(sound.readframes(-1), "<i2").astype(np.float32) / 2**15
    arrays = dict(np.load(folder / "expected.npz"))
    tokens = np.where(arrays["audio_tokens"] == PLACEHOLDERS[name], GIVEN, arrays["audio_tokens"])

    def errors(backend):
        model = Loaded(files / "model.gguf", ModelFile.open(files / "mmproj.gguf"), backend)
        values, wanted = model.embeddings(samples), arrays["audio_embeds"]
        logits = model.logits(tokens, values, len(tokens))
        return np.abs(values - wanted).max() / wanted.std(), distance(
            logits, arrays["audio_logits"]
        )

    return errors


def test_the_reference_matches_the_shared_fixtures(shared_error):
    embeddings, logprobs = shared_error(reference)
    assert embeddings < 2e-4
    assert logprobs < EXACT


def test_the_kernels_match_the_shared_fixtures(shared_error, isa):
    embeddings, logprobs = shared_error(cpu)
    assert embeddings < 0.01
    assert logprobs < KERNELS
