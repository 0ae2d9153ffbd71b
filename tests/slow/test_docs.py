"""Runs each page's examples in order, as its reader would, on free ports and with small models.

Those that need another program, such as pip, Docker or a benchmark, are only parsed, by
test_manual.py. If a new example names a file or a large model, give it a stand-in below.
"""

import ast
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import av
import pytest
from PIL import Image
from support import fixtures, listeners, voxtral_realtime
from support.adapters import random_lora
from support.manual import PAGES, Example, examples_of
from support.models import FIXTURE, TINY
from support.server import serving

pytestmark = pytest.mark.slow

DATA = FIXTURE.parent
SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PATIENCE = 600

# Patterns, and what takes their place.
SMALLER = {
    r"HuggingFaceTB/SmolLM2-[\w.]+-Instruct": SMALL,
    r"openai/whisper-(base|small)": "openai/whisper-tiny",
    r"-hf mistralai/Voxtral-Mini-4B-Realtime-2602": "-m voxtral-realtime.gguf",
    r"^make serve\b": f"stretto serve -hf {SMALL}",
}


def copy_of(source):
    """`source` gives a file or a folder."""
    return lambda path: (shutil.copytree if source().is_dir() else shutil.copy)(source(), path)


def write_photo(path):
    """A strip is cut into fewer tiles."""
    with Image.open(DATA / "real/cat.jpg") as cat:
        cat.resize((400, 100)).save(path)


def write_sound(path, container, codec, rate, silence=0):
    with av.open(DATA / "sentences/americans.opus") as source, av.open(path, "w", container) as out:
        stream = out.add_stream(codec, rate, layout="mono")
        for frame in source.decode(audio=0):
            frame.pts = None
            out.mux(stream.encode(frame))
        out.mux(stream.encode())
    with path.open("ab") as file:
        file.write(bytes(2 * rate * silence))


# The reader's own files, each with what writes it.
FILES = {
    "model.gguf": copy_of(lambda: fixtures.converted("mistral")),
    "small.gguf": copy_of(lambda: TINY),
    "sql.gguf": lambda path: random_lora(path, fixtures.converted("mistral")),
    "my-peft-folder": copy_of(lambda: fixtures.checkpoint("mistral-lora")),
    "qwen3.gguf": copy_of(lambda: fixtures.converted("qwen3")),
    "granite-q4km.gguf": copy_of(lambda: fixtures.converted("granitemoe")),
    "voxtral.gguf": copy_of(lambda: listeners.language("voxtral")),
    "mmproj-voxtral.gguf": copy_of(lambda: listeners.projector("voxtral")),
    "voxtral-realtime.gguf": copy_of(voxtral_realtime.converted),
    "photo.jpg": write_photo,
    "corpus.txt": copy_of(lambda: DATA / "ngrams/corpus.txt"),
    "note.mp3": lambda path: write_sound(path, "mp3", "mp3", 16000),
    "meeting.m4a": lambda path: write_sound(path, "ipod", "aac", 16000),
    "talk.pcm": lambda path: write_sound(path, "s16le", "pcm_s16le", 24000, silence=1),
    "slots/": Path.mkdir,
}

# What a fragment of Python takes for granted.
NAMES = {
    "stretto": "import stretto",
    "llm": f"import stretto; llm = stretto.LLM({SMALL!r})",
    "tools": "tools = [{'type': 'function', 'function': {'name': 'weather', 'parameters': {}}}]",
    "run": "run = lambda function: 'sunny'",
}

LANGUAGES = {"python", "ini"}
PROGRAMS = {"stretto", "curl", "mkdir", "cat"}
# A placeholder in capitals, a head that takes an hour to train, a GPU, or another's server.
OUT_OF_REACH = re.compile(r"\b(OWNER|HOST|M\.gguf|my-head|CUDA0)\b|://(?!localhost|127\.0\.0\.1)")
# Ray needs a network of its own, in which test_cluster.py runs it.
RAY = re.compile(r"\bstretto cluster\b|\b(import|from) ray\b")
LISTENS_FOR_EVER = "for event in live"
ADDRESS = re.compile(r"(?:localhost|127\.0\.0\.1):(\d+)")


def runnable(page):
    for language, text in examples_of(page):
        for pattern, replacement in SMALLER.items():
            text = re.sub(pattern, replacement, text)
        example = Example(language, text)
        is_known = example.words[0] in PROGRAMS if language == "sh" else language in LANGUAGES
        if is_known and not OUT_OF_REACH.search(text) and not RAY.search(text):
            yield example


def completed(fragment):
    tree = ast.parse(fragment)
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    bound = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    taken = {name.id for name in names} - bound
    return "\n".join([*(line for name, line in NAMES.items() if name in taken), fragment])


class Reader:
    """Keeps a server running until the page starts another on the same port."""

    def __init__(self):
        self._running, self._addresses = {}, {}

    def follow(self, example):
        for name, write in FILES.items():
            if name in example.text and not Path(name).exists():
                write(Path(name))
        if example.language == "python":
            self._run_python(completed(self._readdressed(example.text)))
        elif example.language == "ini":
            if name := re.match(r"; (\S+\.ini)\n", example.text):
                Path(name[1]).write_text(example.text)
        elif example.words[:2] == ["stretto", "serve"]:
            self._serve(*example.words[2:])
        else:
            command = ["bash", "-e", "-o", "pipefail", "-c", self._readdressed(example.text)]
            subprocess.run(command, input=b"Hello\n", check=True, timeout=PATIENCE)

    def close(self):
        with ExitStack() as stack:
            for server in self._running.values():
                stack.push(server)

    def _serve(self, *flags):
        port = flags[flags.index("--port") + 1] if "--port" in flags else "8080"
        self._running.pop(port, ExitStack()).close()
        self._running[port] = stack = ExitStack()
        here = "--host", "127.0.0.1", "--port", 0
        server = stack.enter_context(serving(*flags, *here))
        self._addresses[port] = ADDRESS.search(server.url)[0]

    def _readdressed(self, text):
        for port in set(ADDRESS.findall(text)) - self._addresses.keys():
            self._serve("-hf", SMALL, "--port", port)  # the page takes one for granted
        return ADDRESS.sub(lambda address: self._addresses[address[1]], text)

    def _run_python(self, code):
        if LISTENS_FOR_EVER in code:  # it has worked once it prints
            code = f"import builtins\nprint = lambda text: exit(builtins.print(text))\n{code}"
            code += "\nexit('it printed nothing')"
        subprocess.run([sys.executable, "-c", code], check=True, timeout=PATIENCE)


@pytest.fixture
def reader(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".curlrc").write_text("fail-with-body\nsilent\nshow-error\n")
    monkeypatch.setenv("CURL_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("LLAMA_ARG_N_PREDICT", "16")  # a random model may never stop
    with closing(Reader()) as reader:
        yield reader


@pytest.mark.parametrize(
    "name", [name for name, page in PAGES.items() if name != "cluster.md" and any(runnable(page))]
)
def test_the_examples_run(name, reader):
    for example in runnable(PAGES[name]):
        print(f"\n>>> {example.text}", flush=True)
        reader.follow(example)
