"""The real Codex and Claude Code read and edit a file, on a back end that replays a script."""

import json
import os
import shutil
import subprocess
from itertools import pairwise
from pathlib import Path

import pytest
from support.scripted import OPENING, call, scripted_server

pytestmark = pytest.mark.slow

PACKAGES = ["@openai/codex@0.177.3", "@anthropic-ai/claude-code@2.1.358"]
FOLDER = Path(__file__).parents[2] / "build/agents"
TASK = "Change plum to pear in jam.txt."

CODEX_CONFIG = """
model = "{model}"
model_provider = "stretto"
check_for_update_on_startup = false

[model_providers.stretto]
name = "Stretto"
base_url = "{url}/v1"
wire_api = "responses"
env_key = "STRETTO_KEY"

[analytics]
enabled = false

[feedback]
enabled = false

[features]
apps = false
plugins = false
"""


@pytest.fixture(scope="module")
def programs():
    if not shutil.which("npm"):
        pytest.skip("needs npm")
    FOLDER.mkdir(parents=True, exist_ok=True)
    flags = "--prefix", FOLDER, "--silent", "--no-audit", "--no-fund"
    subprocess.run(["npm", "install", *flags, *PACKAGES], check=True)
    return FOLDER / "node_modules/.bin"


@pytest.fixture
def file(tmp_path):
    for name in "home", "work":
        (tmp_path / name).mkdir()
    (tmp_path / "work/jam.txt").write_text("plum jam, lot 4711\n")
    return tmp_path / "work/jam.txt"


def run_agent(server, file, command, variables, replies):
    """The agent has a scratch home, a dummy key, and nothing of our environment."""
    prompts, grammars = [], []

    def script(prompt):
        if TASK not in prompt or "Tools:" not in prompt:  # a side job, such as a title
            return "Jam"
        prompts.extend([] if prompt in prompts else [prompt])
        return replies[prompt.count(OPENING) - 1]

    server.backend.script, usages = script, []
    status = server.service.engine.status

    def note_end(generation, end=status.end):
        request = generation.request
        usages.append((request.prompt, generation.usage()))
        grammars.extend([request.grammar.text] if request.grammar else [])
        end(generation)

    status.end = note_end
    path = os.pathsep.join([str(Path(shutil.which("node")).parent), os.defpath])
    result = subprocess.run(
        [*command, TASK],
        env={"PATH": path, "HOME": str(file.parents[1] / "home"), **variables},
        cwd=file.parent,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "It is pear now." in result.stdout
    assert file.read_text() == "pear jam, lot 4711\n", prompts[-1][-2000:]
    assert len(prompts) == 3
    if "*** Begin Patch" in replies[1]:  # its grammar was enforced
        assert any(r"Begin\\x{20}Patch" in grammar for grammar in grammars)
    assert "lot 4711" in prompts[1]
    assert "x-anthropic-billing-header" not in prompts[0]
    turns = [
        usage
        for tokens, usage in usages
        if server.service.model.tokenizer.decode(tokens) in prompts
    ]
    for before, after in pairwise(turns):
        assert after.cached_tokens >= 0.95 * before.prompt_tokens


def test_claude_code(programs, file):
    edit = {"file_path": str(file), "old_string": "plum", "new_string": "pear"}
    replies = [
        "<think>First I read it.</think>" + call("Read", json.dumps({"file_path": str(file)})),
        "Now the edit." + call("Edit", json.dumps(edit)),
        "It is pear now.",
    ]
    with scripted_server() as server:
        variables = {
            "ANTHROPIC_BASE_URL": server.url,
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_TELEMETRY": "1",
            "DISABLE_AUTOUPDATER": "1",
        }
        command = (
            programs / "claude",
            "--model",
            "scripted",
            "--permission-mode",
            "acceptEdits",
            "-p",
        )
        run_agent(server, file, command, variables, replies)


PATCH = """\
*** Begin Patch
*** Update File: jam.txt
@@
-plum jam, lot 4711
+pear jam, lot 4711
*** End Patch
"""


# Codex offers its custom tool, which has a grammar, only to models that it knows.
@pytest.mark.parametrize(
    ("model", "edit"),
    [
        ("scripted", call("exec_command", '{"cmd": "sed -i s/plum/pear/ jam.txt"}')),
        ("gpt-5.5", call("apply_patch", json.dumps({"input": PATCH}))),
    ],
    ids=["shell", "patch"],
)
def test_codex(programs, file, model, edit):
    replies = [
        "<think>First I read it.</think>" + call("exec_command", '{"cmd": "cat jam.txt"}'),
        "Now the edit." + edit,
        "It is pear now.",
    ]
    with scripted_server() as server:
        (settings := file.parents[1] / "home/.codex").mkdir()
        (settings / "config.toml").write_text(CODEX_CONFIG.format(url=server.url, model=model))
        command = (
            programs / "codex",
            "exec",
            "--skip-git-repo-check",
            "--sandbox",
            "workspace-write",
        )
        run_agent(server, file, command, {"STRETTO_KEY": "dummy"}, replies)
