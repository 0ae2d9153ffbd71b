"""The flags of speculation. The key of one that sets a stage is `TYPE.FIELD`, or `.FIELD`."""

import os
from functools import partial

from stretto.cli.flags import files
from stretto.cli.flags.flag import Flag, Group
from stretto.core.draft_syntax import read_setting, read_types


def _setting(names: str, key: str, help: str = "", env: str = "") -> Flag:
    field = key.partition(".")[2]
    words = "X" if field == "p_min" else "N"
    return Flag(names, key, partial(read_setting, field), words, help, env)


def _sizes(kind: str) -> list[Flag]:
    start = f"--spec-{kind or 'ngram'}"
    fields = ("size_n", "size_m", "min_hits")
    return [_setting(f"{start}-{field.replace('_', '-')}", f"{kind}.{field}") for field in fields]


def _existing(name: str) -> str:
    if not files.path(name).is_file():
        raise ValueError(f"{name} is not a file")
    return name


def _to_be_written(name: str) -> str:
    if (path := files.path(name).resolve()).exists():
        return _existing(name)
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise ValueError(f"{path.parent} is not a folder that can be written to")
    return name


def _nonempty(name: str) -> str:
    files.path(name)
    return name


# fmt: off
DRAFTING = Group("speculation", (
    Flag("--spec-type --spec-stage", "spec_type", read_types, "TYPE,...",
         "none, ngram-mod, suffix, draft-mtp, ... (auto)", "*", adds=True),
    Flag("-md --model-draft --spec-draft-model", "draft_model", _nonempty, "PATH",
         "a draft model or a trained head; or -hfd REPO", "* SPEC_DRAFT_MODEL"),
    Flag("-hfd -hfrd --hf-repo-draft --spec-draft-hf", "draft_repo", _nonempty, "REPO",
         env="HFD_REPO SPEC_DRAFT_HF_REPO"),
    _setting("--spec-draft-n-max --draft --draft-n --draft-max", ".n_max", env="* DRAFT_MAX"),
    _setting("--spec-draft-n-min --draft-min --draft-n-min", ".n_min", env="* DRAFT_MIN"),
    _setting("--spec-draft-p-min --draft-p-min", ".p_min", env="* DRAFT_P_MIN"),
    Flag("-lcs --lookup-cache-static", "static_ngrams", _existing, "FILE"),
    Flag("-lcd --lookup-cache-dynamic", "dynamic_ngrams", _to_be_written, "FILE"),
    Flag("--suffix-corpus", "corpus", _existing, "FILE"),
), rivals=("draft_model", "draft_repo"))

# Each has a shorter form in `--spec-type TYPE:KEY=VALUE`, so the help leaves them out.
DRAFTING_SPELLINGS = (
    Flag("--spec-default", stands_for="--spec-type ngram-mod"),
    Flag("-mtp --multi-token-prediction", "mtp", off="-no-mtp --no-multi-token-prediction",
         stands_for="--spec-type draft-mtp"),
    *_sizes(""), *_sizes("ngram-simple"), *_sizes("ngram-map-k"), *_sizes("ngram-map-k4v"),
    _setting("--spec-ngram-mod-n-match", "ngram-mod.size_n"),
    _setting("--spec-ngram-mod-n-min", "ngram-mod.n_min"),
    _setting("--spec-ngram-mod-n-max", "ngram-mod.n_max"),
    _setting("--suffix-pattern-len", "suffix.size_n"),
    _setting("--suffix-max-depth", "suffix.size_m"),
)
# fmt: on
