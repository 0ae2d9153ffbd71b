"""From a folder, the caches and a preset to the list of models."""

import pytest

from stretto.cli.catalog import entries
from stretto.cli.flags.parser import UsageError, parse


@pytest.fixture
def listed(tmp_path):
    def listed(preset="", line="", encoding="utf-8", **variables):
        (path := tmp_path / "models.ini").write_bytes(preset.encode(encoding))
        flags = "--models-dir", str(tmp_path), "--models-preset", str(path), *line.split()
        environment = {f"LLAMA_ARG_{name}": value for name, value in variables.items()}
        return {entry.name: entry for entry in entries(parse(["serve", *flags], environment))}

    return listed


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def test_what_a_folder_holds(listed, tmp_path):
    touch(tmp_path, "plain.GGUF", "big-00001-of-00002.gguf", "big-00002-of-00002.gguf")
    touch(tmp_path, "eyes/m.gguf", "eyes/mmproj-F16.gguf", "amy.onnx", "amy.onnx.json")
    touch(tmp_path, "trained/config.json", "trained/model.safetensors")
    touch(tmp_path, "mmproj-x.gguf", "._plain.gguf", "mute.onnx", "notes/a.txt", "a.gguf.part")
    found = {name: entry.settings for name, entry in listed().items()}
    assert {name: own["model"].removeprefix(f"{tmp_path}/") for name, own in found.items()} == {
        "amy": "amy.onnx",
        "big": "big-00001-of-00002.gguf",
        "eyes": "eyes/m.gguf",
        "plain": "plain.GGUF",
        "trained": "trained",
    }
    assert found["eyes"]["mmproj"] == str(tmp_path / "eyes/mmproj-F16.gguf")


def test_a_link_that_cannot_be_followed_hides_no_other_model(listed, tmp_path):
    touch(tmp_path, "a.gguf")
    (tmp_path / "b.gguf").symlink_to("x" * 300)  # unlike a folder's mode, this stops root too
    assert listed().keys() == {"a"}


def test_a_folder_that_has_gone_is_named(tmp_path):
    given = parse(["serve", "--models-dir", str(tmp_path)], {})
    tmp_path.rmdir()
    with pytest.raises(UsageError, match=r"--models-dir: cannot read .*: No such file"):
        entries(given)


def test_a_cached_model_has_its_hub_name_and_is_never_fetched(listed, tmp_path, monkeypatch):
    monkeypatch.setenv("STRETTO_CACHE", str(tmp_path / "cache"))
    touch(tmp_path, "cache/models/owner--Name-1B-q8_0.gguf")
    [(name, entry)] = listed().items()
    assert name == entry.settings["hf_repo"] == "owner/Name-1B:Q8_0"
    assert entry.settings["offline"]


def test_the_command_line_wins_then_a_section_then_the_star_then_variables(listed):
    preset = "[*]\nc = 2\nnp = 2\nb = 2\n[a]\nm = x\nctx-size = 3\nLLAMA_ARG_N_PARALLEL = 3"
    variables = dict.fromkeys(["CTX_SIZE", "N_PARALLEL", "BATCH", "THREADS"], "1")
    own = listed(preset, "-c 4", **variables)["a"].settings
    assert [own[key] for key in ("context", "parallel", "batch", "threads")] == [4, 3, 2, 1]


PRESET = """version = 1
; a comment
[*]
n-gpu-layers = 8
dedup-cache-models = true
[owner/é 100%:Q8_0]
  hf = owner/name  # another
alias = b,a
no-slots = true
no-context-shift = false
mtp = false
samplers = top_k;temperature
control-vector-layer-range = 1 2
load-on-startup = on
stop-timeout = 3
sleep-idle-seconds = 60
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_preset_however_it_was_saved(listed, encoding, newline):
    [entry] = listed(PRESET.replace("\n", newline), encoding=encoding).values()
    assert (entry.name, entry.aliases) == ("owner/é 100%:Q8_0", ("a", "b"))
    assert (entry.loads_at_start, entry.stop_seconds, entry.idle_seconds) == (True, 3, 60)
    expected = {"hf_repo": "owner/name", "slots": False, "context_shift": True, "mtp": False}
    expected |= {"samplers": ["top_k", "temperature"], "control_vector_layers": (1, 2)}
    assert {key: entry.settings[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("lines", "key", "value"),
    [
        ('m = "my models/a #1.gguf"  ; the first', "model", "my models/a #1.gguf"),
        ("m=a#1.gguf\t# the first", "model", "a#1.gguf"),
        ('m = "a" and "b"', "model", '"a" and "b"'),
        ("c = '512'", "context", 512),
        ("--ctx-size = 512", "context", 512),
        ("c = 1\n[ a ]; see [b]\nc = 512", "context", 512),
        ("tags = x\ntags = y", "tags", ["x", "y"]),
        ("LLAMA_ARG_NO_CONTEXT_SHIFT = 1", "context_shift", False),
    ],
)
def test_a_preset_however_it_was_typed(listed, lines, key, value):
    [entry] = listed(f"[a]\nm = x\n{lines}").values()
    assert entry.settings[key] == value


@pytest.mark.parametrize(
    ("preset", "message"),
    [
        ("[a]\nm = x\nctx-sise = 1", r"\[a\]: ctx-sise is not a flag"),
        ("[a]\nm = x\nc = many", r"\[a\]: -c: expected a whole number"),
        ("[a]\nm = x\nload-on-startup = soon", "load-on-startup: expected on or off"),
        ("[a]\nm = x\nmetrics", "line 3: expected"),
        ("[a] m = x", "line 1: expected"),
        ("[a]\nm = x\n[b]\nm = y\nalias = a", "the alias a already stands for a"),
        ("[*]\napi-key = secret", "give --api-key on the command line"),
    ],
)
def test_a_mistake_in_a_preset_is_named(listed, preset, message):
    with pytest.raises(UsageError, match=message):
        listed(preset)


def test_what_is_in_the_wrong_place_gets_a_notice(listed, caplog):
    found = listed("[a]\nm = x\nport = 1\n[nobody]\nc = 1", "--alias all --api-key secret")
    assert dict(found.pop("a").settings) == {"model": "x", "aliases": ["a"]}
    assert not found
    assert [line.split()[0] for line in caplog.messages] == ["--port", "--alias", "[nobody]"]
