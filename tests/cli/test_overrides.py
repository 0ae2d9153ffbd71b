"""A flag gives the logits of a file that says the same."""

import numpy as np
import pytest
from support.models import TINY, all_logits, cpu, tiny_variant

from stretto.cli.flags.parser import parse
from stretto.cli.settings import engine_settings
from stretto.core.errors import StrettoError
from stretto.engine.model import open_network

YARN = {"scaling.type": "yarn", "scaling.factor": 4.0}
LINEAR = {"scaling.type": "linear", "scaling.factor": 4.0}
SHORT = YARN | {"scaling.original_context_length": 64}


def opened(path, line=""):
    settings = engine_settings(parse(["serve", "-m", str(path), *line.split()], {}))
    return open_network(path, settings)


def logits(path, line=""):
    return all_logits(cpu(opened(path, line), threads=1), range(40))


def with_rope(path, keys):
    return tiny_variant(path, {f"llama.rope.{key}": value for key, value in keys.items()})


@pytest.mark.parametrize(
    ("own", "line", "same_as"),
    [
        ({}, "--rope-freq-base 500", {"freq_base": 500.0}),
        ({}, "--override-kv llama.rope.freq_base=float:500", {"freq_base": 500.0}),
        ({}, "--rope-scale 4", LINEAR),
        ({}, "--rope-freq-scale 0.25", LINEAR),
        ({}, "--rope-scaling yarn --rope-scale 4", YARN),
        (LINEAR, "--yarn-ext-factor 1", YARN),
        (YARN, "--yarn-ext-factor 0", LINEAR),
        (YARN, "--yarn-ext-factor 0.5", YARN | {"scaling.yarn_ext_factor": 0.5}),
        (YARN, "--rope-scaling none", {}),
        (YARN, "--yarn-orig-ctx 64", SHORT),
        (YARN, "--yarn-attn-factor 1.5", YARN | {"scaling.attn_factor": 1.5}),
        (YARN, "--yarn-beta-fast 2", YARN | {"scaling.yarn_beta_fast": 2.0}),
        (YARN, "--yarn-beta-slow 8", YARN | {"scaling.yarn_beta_slow": 8.0}),
        (
            YARN | {"scaling.yarn_attn_factor": 2.0},
            "--rope-scale 8",
            YARN | {"scaling.factor": 8.0},
        ),
    ],
)
def test_rope_flags(own, line, same_as, tmp_path):
    path = with_rope(tmp_path / "own.gguf", own)
    expected = logits(with_rope(tmp_path / "other.gguf", same_as))
    assert np.array_equal(logits(path, line), expected)
    assert not np.array_equal(logits(path), expected)


def test_stretching_lifts_the_trained_context():
    trained = opened(TINY).source.context
    assert opened(TINY, "--rope-scaling yarn --rope-scale 4").source.context == 4 * trained
    assert opened(TINY, f"--rope-scale 4 --yarn-orig-ctx {trained // 2}").source.context == (
        2 * trained
    )
    stated = "--rope-scale 4 --override-kv llama.context_length=int:96"
    assert opened(TINY, stated).source.context == 96


def test_several_keys_of_each_type():
    line = "--override-kv tokenizer.ggml.add_bos_token=bool:false,a.b=str:x,y -okv a.c=int:-3"
    metadata = opened(TINY, line).source.file.metadata
    found = [metadata[key] for key in ("tokenizer.ggml.add_bos_token", "a.b", "a.c")]
    assert found == [False, "x,y", -3]


@pytest.mark.parametrize("override", ["llama.block_count=str:2", "llama.embedding_length=int:7"])
def test_a_bad_override_is_not_blamed_on_the_file(override):
    with pytest.raises(StrettoError, match="--override-kv"):
        opened(TINY, f"--override-kv {override}")
