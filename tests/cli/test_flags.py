"""From a script's flags and variables to settings."""

import subprocess
from collections import Counter
from datetime import date

import pytest
from support import heads
from support.models import TINY

from stretto.chat.options import Options
from stretto.cli.flags.commands import COMMANDS
from stretto.cli.flags.parser import UsageError, parse
from stretto.cli.flags.presets import PRESETS
from stretto.cli.flags.replies import LIMITS, SAMPLING
from stretto.cli.service import prepare_service
from stretto.cli.settings import engine_settings, serving_settings
from stretto.core.serving import ChatSettings, ServingSettings
from stretto.core.settings import EngineSettings, SplitSettings
from stretto.engine.model import open_network


def given(line="", *more, **variables):
    environment = {f"LLAMA_ARG_{name}": value for name, value in variables.items()}
    return parse(["serve", "-m", str(TINY), *line.split(), *map(str, more)], environment)


def defaults(*arguments, **variables):
    return serving_settings(given(*arguments, **variables)).defaults


def test_no_flags_give_the_usual_settings():
    assert engine_settings(given("-np -1 -t -1 --rope-freq-base 0 --yarn-beta-fast -1")) == (
        EngineSettings()
    )
    assert serving_settings(given()) == ServingSettings()


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_no_name_has_two_meanings(command):
    names = Counter(name for flag in command.flags for name in f"{flag.names} {flag.off}".split())
    names.update(name for flag in command.flags for name in set(flag.variables))
    assert [name for name, count in names.items() if count > 1] == []


def test_the_servers_own_flags():
    line = "-a b,a --alias c --tags y,x --metrics --no-slots --props -sp --spm_infill --max-queue=7"
    switches = dict.fromkeys(["metrics", "props", "special", "spm_infill"], True)
    assert serving_settings(given(line)) == ServingSettings(
        ("a", "b", "c"), ("x", "y"), slots=False, max_queue=7, **switches
    )


def test_template_and_reasoning_flags():
    line = """--chat-template chatml --chat-template-kwargs {"a":1} --chat-template-kwargs {"b":[]}
        -rea off --reasoning-effort low --no-prefill-assistant --parallel-tool-calls
        --template-date 2024-02-29"""
    thinking = {"THINK": "none", "THINK_BUDGET": "0", "THINK_BUDGET_MESSAGE": "Enough."}
    day = date(2024, 2, 29)
    assert serving_settings(given(line, **thinking)).chat == ChatSettings(
        "chatml", {"a": 1, "b": []}, False, "low", "none", 0, "Enough.", False, True, day
    )


@pytest.mark.parametrize(
    ("line", "fields"),
    [
        ("--temp 0 --top_k 5 -s -1", {"temperature": 0, "top_k": 5, "seed": -1}),
        ("-n -2 --no-cache-prompt", {"n_predict": -1, "cache_prompt": False}),
        ("--typical .5 --tfs .9", {"typical_p": 0.5, "tfs_z": 0.9}),
        ("--mirostat-lr .2 --mirostat-ent 4", {"mirostat_eta": 0.2, "mirostat_tau": 4}),
        ("--presence-penalty -1e-1", {"presence_penalty": -0.1}),
        ("--samplers top_k;temperature", {"samplers": ["top_k", "temperature"]}),
        ("--sampling-seq kt", {"samplers": "kt"}),
        ("-l 5+1 -l 6-0.5 -l 7-inf", {"logit_bias": [[5, 1], [6, -0.5], [7, False]]}),
        (r"-r --> -r \nUser: -r -m", {"stop": ["-->", "\nUser:", "-m"]}),
        (r"-r \n --no-escape", {"stop": ["\\n"]}),
        ("--dry-sequence-breaker a --dry-sequence-breaker none", {"dry_sequence_breakers": []}),
        (r"--dry-sequence-breaker \n", {"dry_sequence_breakers": ["\n"]}),
        ("--grammar x -j {}", {"json_schema": {}}),
        (
            "--allowlist-unicode-rule ascii --allowlist-unicode-rule Han:1 --allowlist-keyword K "
            "--allowlist-unicode-rule Greek --allowlist-keyword L --allowlist-pieces é",
            {
                "allowlist_rules": [["ascii", "Han:1"], ["Greek"]],
                "allowlist_keywords": ["K", "L"],
                "allowlist_piece_array": ["é"],
            },
        ),
    ],
)
def test_sampling_flags_become_the_fields_of_a_request(line, fields):
    assert defaults(line) == fields


def test_a_request_knows_the_field_of_every_sampling_flag():
    assert {flag.key for flag in SAMPLING.flags + LIMITS.flags} <= Options.model_fields.keys()


def test_both_syntaxes_of_a_scaled_adapter():
    settings = engine_settings(given("--lora-scaled a:2,b:3 --lora-scaled c -0.5 --lora d"))
    assert settings.lora == (("a", 2), ("b", 3), ("c", -0.5), ("d", 1))


@pytest.mark.parametrize(
    ("line", "drafter", "is_governed"),
    [
        ("", "draft-mtp", True),
        ("-no-mtp", None, True),
        ("-mtp -no-mtp", None, True),
        ("-no-mtp -mtp", "draft-mtp", False),
    ],
)
def test_no_mtp_leaves_the_head_unloaded_and_the_lookups_on(line, drafter, is_governed):
    settings = engine_settings(given(line))
    found = open_network(heads.target("qwen35-mtp"), settings).drafter
    assert (found and found.type, settings.draft.options.stages is None) == (drafter, is_governed)


def test_variables_fill_in_what_the_command_line_leaves_out():
    found = given("-c 64", CTX_SIZE="128", N_PARALLEL="2", BATCH="8", THREADS="", HF_REPO="a/b")
    assert engine_settings(found) == EngineSettings(context=64, parallel=2, batch=8)
    assert "hf_repo" not in found
    assert defaults("--top-k 1", TOP_K="2", TEMPERATURE="0.5") == {"top_k": 1, "temperature": 0.5}
    assert parse(["serve"], {"LLAMA_ARG_MODEL": "x", "LLAMA_API_KEY": "a, b"}) == {
        "model": "x",
        "api_keys": ["a", "b"],
    }


@pytest.mark.parametrize(
    ("line", "variables", "slots"),
    [
        ("", {"ENDPOINT_SLOTS": "disabled"}, False),
        ("", {"ENDPOINT_SLOTS": "TRUE"}, True),
        ("", {"NO_ENDPOINT_SLOTS": "1"}, False),
        ("--slots", {"NO_ENDPOINT_SLOTS": "1"}, True),
        ("--slots --no-slots", {}, False),
    ],
)
def test_a_switch_in_each_spelling(line, variables, slots):
    assert serving_settings(given(line, **variables)).slots is slots


def test_a_peers_tuning_gets_a_line_each():
    line = "-sm row -fa on -ub 512 -lm dio --fit -mla 3 -rtr --no-warmup -fa -ngld 8 -np 2"
    found = given(line, THREADS_HTTP="4")
    flags = [word for word in line.split()[:-2] if word.startswith("-")]
    assert [notice.split()[0] for notice in found.notices] == [*flags, "LLAMA_ARG_THREADS_HTTP"]
    assert found["parallel"] == 2


def test_asking_for_nothing_that_is_missing_passes_in_silence():
    line = """--spec-type none --no-context-shift --context-shift off --no-mmproj --no-webui
        --webui none --cache-reuse 0 -ngl 0 -dev none -ot exps=CPU -gan 1 --jinja -cb -kvu
        --sleep-idle-seconds -1 --mlock -lm mmap+mlock -lm none"""
    assert given(line).notices == given(UI="false", NO_CONTEXT_SHIFT="1").notices == []


@pytest.mark.parametrize(
    ("line", "device"),
    [("", "cpu"), ("-ngl 99", "cpu"), ("-dev none", "cpu"), ("-dev cuda1", "CUDA1")],
)
def test_a_gpu_is_used_only_if_it_is_named(line, device):
    assert engine_settings(given(line)).device == device


def test_the_flags_that_split_a_model():
    split = engine_settings(given("-ngl 7 -cmoe -ncmoe 2 -ot a{1,2}=CPU,b=CUDA0 -ot c=cpu")).split
    rules = ("a{1,2}", "cpu"), ("b", "CUDA0"), ("c", "cpu")
    assert split == SplitSettings(7, True, 2, rules)
    assert engine_settings(given("-ngl auto")).split == SplitSettings()


@pytest.mark.parametrize("line", ["--rpc x", "--tools all"])
def test_a_missing_feature_is_refused_by_name(line):
    with pytest.raises(UsageError, match=f"^{line.split()[0]}: this version of Stretto lacks"):
        given(line)


@pytest.mark.parametrize(
    ("line", "variables", "message"),
    [
        ("-c many", {}, "-c: expected a whole number"),
        ("-c", {}, "-c: expected N"),
        ("-ot exps", {}, "-ot: expected PATTERN=CPU"),
        ("-ot a[=CPU", {}, "-ot: 'a.' is not a regular expression"),
        ("-dev CUDA0,CUDA1", {}, "-dev: expected cpu, or one GPU"),
        ("--ctx-sise 1", {}, "did you mean --ctx-size"),
        ("--metrics secret", {}, "^a value follows no flag"),
        ("-l 5", {}, "-l: expected ID"),
        ("-j [", {}, "-j: it is not valid JSON"),
        ("--override-kv a=1", {}, "--override-kv: expected KEY=TYPE:VALUE"),
        ("--rope-scale -2", {}, "--rope-scale: must be from"),
        ("--template-date 2025-02-29", {}, "--template-date: expected a date"),
        ("--load-mode lock", {}, "--load-mode: expected one of"),
        ("--sleep-idle-seconds 0", {}, "--sleep-idle-seconds: must be 1 or more"),
        ("--path absent", {}, "--path: absent is not a folder"),
        ("", {"PORT": "tcp://x"}, "LLAMA_ARG_PORT: expected a whole number"),
        ("", {"ENDPOINT_METRICS": "maybe"}, "LLAMA_ARG_ENDPOINT_METRICS: expected on or off"),
        ("", {"RPC": "x"}, "LLAMA_ARG_RPC: this version"),
        ("--media-path absent", {}, "--media-path: absent is not a folder"),
        ("", {"IMAGE_MAX_TOKENS": "-2"}, "LLAMA_ARG_IMAGE_MAX_TOKENS: "),
    ],
)
def test_a_mistake_names_its_flag_or_variable(line, variables, message):
    with pytest.raises(UsageError, match=message):
        given(line, **variables)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_is_short(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        parse([command, "--help"], {})
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) < 100
    assert max(map(len, lines)) <= 100


def answer(capsys, *arguments):
    with pytest.raises(SystemExit, match="0"):
        parse(arguments, {})
    return capsys.readouterr().out


def test_the_overview_sets_each_command_apart_from_its_summary(capsys):
    rows = [line.split(maxsplit=1) for line in answer(capsys, "--help").splitlines()]
    assert all([name, command.summary] in rows for name, command in COMMANDS.items())


def test_the_license(capsys):
    assert "MIT" in answer(capsys, "serve", "--license")


def test_bash_completes_commands_and_flags(capsys):
    script = answer(capsys, "--completion-bash")
    for line, expected in ("stretto se", "serve"), ("stretto serve --ctx-s", "--ctx-size"):
        asking = f"COMP_WORDS=({line}) COMP_CWORD={line.count(' ')}; _stretto; echo $COMPREPLY"
        printed = subprocess.check_output(["bash", "-c", script + asking], text=True)
        assert printed.strip() == expected


@pytest.mark.parametrize("preset", [flag.names for flag in PRESETS])
def test_a_preset_names_a_model_and_yields_to_later_flags(preset):
    found = parse(["serve", preset, "--port", "1"], {"LLAMA_ARG_MODEL": "x"})
    assert (found["port"], found["hf_repo"][:9], found.notices) == (1, "ggml-org/", [])
    assert "model" not in found


FILES = {
    "--chat-template-file": ("template", "{{ 'é' }}\n{{ 1 }}\n", "{{ 'é' }}\n{{ 1 }}\n"),
    "--grammar-file": ("grammar", 'root ::= a\na ::= "é"\n', 'root ::= a\na ::= "é"\n'),
    "--json-schema-file": ("json_schema", '{\n"const": "é"}\n', {"const": "é"}),
    "--api-key-file": ("api_keys", "plum \n\n# ours\npear\n", ["plum", "pear"]),
    "--banned-string-file": ("banned_strings", 'café\n\n" so "\n', ["café", " so "]),
    "--system-prompt-file": ("system_prompt", "Olé.\nBe brief.\n", "Olé.\nBe brief.\n"),
}


@pytest.mark.parametrize("flag", FILES)
def test_a_file_reads_the_same_however_it_was_saved(flag, tmp_path):
    key, text, expected = FILES[flag]
    for saved in text, text.replace("\n", "\r\n"), text.replace("\n", "\r"), text[:-1]:
        for encoding in "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be":
            (tmp_path / "file").write_bytes(saved.encode(encoding))
            assert given(flag, tmp_path / "file")[key] == expected


@pytest.mark.parametrize("flag", FILES)
def test_a_bad_file_is_refused_by_its_flag(flag, tmp_path):
    (tmp_path / "latin").write_bytes("{café}".encode("cp1252"))
    for path, cause in (tmp_path / "absent", "cannot read"), (tmp_path / "latin", "as UTF-8"):
        with pytest.raises(UsageError, match=f"^{flag}: .*{cause}"):
            given(flag, path)


@pytest.mark.parametrize(
    ("flag", "text", "cause"),
    [
        ("--chat-template-file", "{% if %}", "not valid Jinja"),
        ("--chat-template-file", "chatml", "no Jinja"),
        ("--grammar-file", "root ::= !<end> absent", "absent"),
        ("--json-schema-file", '{"maximum": NaN}', "JSON"),
    ],
)
def test_a_broken_file_is_refused_before_the_model_loads(flag, text, cause, tmp_path):
    (tmp_path / "file").write_text(text)
    with pytest.raises(UsageError, match=f"^{flag}: .*{cause}"):
        prepare_service(given(flag, tmp_path / "file"))


def test_a_key_file_with_no_key_does_not_leave_the_server_open(tmp_path):
    (tmp_path / "keys").write_text("\n# none yet\n")
    with pytest.raises(UsageError, match="holds no key"):
        given("--api-key-file", tmp_path / "keys")
