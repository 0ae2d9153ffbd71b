"""Projectors and pictures in the commands and the library."""

import json
import re
import shutil

import pytest
from support import vision
from support.attachments import data_uri, mp4, picture, png
from support.chat import user
from support.engines import running
from support.models import TINY
from support.server import run_stretto

import stretto
from stretto.cli import inspect
from stretto.cli.flags.parser import UsageError, parse
from stretto.cli.loading import model_path, projector_path
from stretto.cli.settings import engine_settings, serving_settings
from stretto.core.errors import ModelError

SMALL = {"threads": 1, "context": 1024, "cache_disk": 0}


def chosen(*flags, **variables):
    given = parse(["serve", *map(str, flags)], variables)
    return projector_path(given, model_path(given), engine_settings(given))


def test_flags_and_variables(tmp_path):
    assert chosen("-m", TINY) == chosen("-m", TINY, "-mm", "a", "--no-mmproj") == ""
    assert chosen("-m", TINY, LLAMA_ARG_MMPROJ="a") == "a"
    assert chosen("-m", TINY, "-mm", "a", LLAMA_ARG_MMPROJ_AUTO="0") == ""
    line = ["serve", "--vision-gemma-4b-default", "--image-min-tokens", "9"]
    given = parse([*line, "--media-path", str(tmp_path)], {"LLAMA_ARG_IMAGE_MAX_TOKENS": "99"})
    serving = serving_settings(given)
    assert (serving.least_image_tokens, serving.most_image_tokens) == (9, 99)
    assert (serving.media_folder, serving.allows_private_media) == (tmp_path, False)
    assert (given["hf_repo"], given["port"]) == ("ggml-org/gemma-3-4b-it-qat-GGUF", 8014)
    with pytest.raises(UsageError, match="must not be more than --image-max-tokens"):
        serving_settings(parse([*line, "--image-max-tokens", "8"], {}))


def test_a_folders_encoder_is_converted_once_and_an_unknown_one_is_left_out(tmp_path, caplog):
    folder = shutil.copytree(vision.checkpoint("qwen35"), tmp_path / "model")
    path = model_path(parse(["serve", "-m", chosen("-m", folder)], {}))
    written = path.stat().st_mtime_ns
    assert chosen("-m", f"{folder}:f16") == chosen("-m", TINY, "-mm", folder) == str(path)
    assert path.stat().st_mtime_ns == written

    path.write_bytes(path.read_bytes().replace(b"qwen3vl_merger", b"future_merger!"))
    assert chosen("-m", folder) == ""
    assert "read only text" in caplog.text
    assert "future_merger!" in caplog.text
    with pytest.raises(ModelError, match="future_merger!"):
        stretto.LLM(folder, mmproj=path, **SMALL)


def test_the_library_takes_a_picture_in_every_form(tmp_path):
    (path := tmp_path / "a b.png").write_bytes(png())
    with stretto.LLM(vision.checkpoint("qwen35"), **SMALL) as llm:

        def ask(source, kind="image"):
            parts = [{"type": kind, kind: source}, "What is it?"]
            return llm.chat([user(parts)], max_tokens=3, temperature=0).logprobs

        expected = ask(data_uri(png()))
        for source in path, str(path), path.as_uri(), png(), picture(), picture().convert("RGBX"):
            assert ask(source) == expected
        assert expected != ask(picture(1)) != ask(mp4(4), "video")
        for source, problem in (
            ("absent.png", "cannot read absent.png"),
            (tmp_path, "is not a file"),
            (7, "a path, bytes or a PIL image"),
        ):
            with pytest.raises(stretto.StrettoError, match=rf"content\[0\]: .*{problem}"):
                ask(source)
    blind = stretto.LLM(vision.checkpoint("qwen35"), mmproj=False, **SMALL)
    with blind as llm, pytest.raises(stretto.StrettoError, match="reads only text"):
        ask(path)


def test_chat_attaches_files_to_the_next_message(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "it's here.png").write_bytes(png())
    (tmp_path / "a b.mp4").write_bytes(mp4(4))
    lines = [
        *("Hi", "/clear", "/image ~/it's here.png", "Hi", "/clear"),
        *('/image "~/it\'s here.png"', "/video ~/a\\ b.mp4", "/image absent", "Hi"),
    ]
    model = "-m", vision.language("qwen35"), "-mm", vision.projector("qwen35")
    flags = "-c", 2048, "-t", 1, "-n", 8, "--ignore-eos", "--temp", 0
    notes = run_stretto("chat", *model, *flags, input="\n".join(lines)).stderr
    assert notes.count("will go with the next message") == 3
    assert "absent is not a file" in notes
    alone, one, two = map(int, re.findall(r"of (\d+) cached$", notes, re.MULTILINE))
    assert alone + 4 < one < two


def test_the_notice_about_shifting_names_the_projector(caplog):
    model, projector = vision.language("smolvlm"), str(vision.projector("smolvlm"))
    with running(model, projector=projector, context_shift=True):
        assert "context shift is off: a projector is loaded" in caplog.text
        assert "--no-mmproj" in caplog.text


def test_inspect_describes_a_projector(capsys):
    line = ["inspect", str(vision.projector("qwen35"))]
    inspect.run(parse(line, {}))
    assert "projector   qwen3vl_merger; name it with --mmproj" in capsys.readouterr().out
    inspect.run(parse([*line, "--json"], {}))
    config = json.loads((vision.checkpoint("qwen35") / "config.json").read_text())["vision_config"]
    report = json.loads(capsys.readouterr().out)
    assert (report["blocks"], report["width"]) == (config["depth"], config["hidden_size"])
