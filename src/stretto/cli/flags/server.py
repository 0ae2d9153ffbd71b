"""The flags of the HTTP server and its log."""

from stretto.cli.flags import files
from stretto.cli.flags.flag import Flag, Group
from stretto.cli.flags.values import boolean, choice, comma_list, nonempty_list, whole
from stretto.core.settings import POOLINGS


def _prefix(text: str) -> str:
    return f"/{text.strip().strip('/')}".rstrip("/")


def _page(kind: str) -> bool:
    """ik_llama.cpp names one of its two pages, or none."""
    named = {"auto": True, "llamacpp": True, "none": False}
    return named[word] if (word := kind.strip().lower()) in named else boolean(kind)


def _idle_seconds(text: str) -> int:
    if (seconds := whole(-1)(text)) == 0:
        raise ValueError("must be 1 or more, or -1 for never")
    return seconds


# fmt: off
SERVER = Group("server", (
    Flag("--host", "hosts", nonempty_list, "HOST,...", "or a path to a .sock (127.0.0.1)", "*"),
    Flag("--port", "port", whole(0, 65535), "N", "(8080)", "*"),
    Flag("-a --alias", "aliases", comma_list, "NAME,...", "the model's name in replies",
         "* MODEL_ALIAS", adds=True),
    Flag("--voice", "voices", nonempty_list, "VOICE,...", env="*", adds=True),
    Flag("--api-prefix", "prefix", _prefix, "/PATH", env="*"),
    Flag("--path", "static_folder", files.folder, "FOLDER", env="STATIC_PATH"),
    Flag("--ui --webui", "page", _page, "[KIND]", env="* WEBUI", off="--no-ui --no-webui"),
    Flag("--metrics", "metrics", env="ENDPOINT_METRICS"),
    Flag("--slots", "slots", env="ENDPOINT_SLOTS", off="--no-slots"),
    Flag("--slot-save-path", "slot_folder", files.folder, "FOLDER"),
    Flag("--reply-memory", "reply_memory", env="*", off="--no-reply-memory"),
    Flag("--props", "props", env="ENDPOINT_PROPS"),
    Flag("--tags", "tags", comma_list, "TAG,...", env="*", adds=True),
    Flag("-to --timeout", "timeout", whole(), "SECONDS", env="*"),
    Flag("--max-queue", "max_queue", whole(0), "N"),
    Flag("--reuse-port", "reuse_port", env="*"),
    Flag("--spm-infill", "spm_infill"),
    Flag("-spf --system-prompt-file", "system_prompt", files.prompt, "FILE"),
    Flag("--control-vector-dir", "vector_folder", files.folder, "FOLDER"),
))

ROUTER = Group("many models, if none is named", (
    Flag("--models-dir", "models_folder", files.folder, "FOLDER",
         "serve these, and those in the caches", "*"),
    Flag("--models-preset", "presets", files.path, "FILE", env="*"),
    Flag("--models-max", "most_models", whole(0), "N", env="*"),
    Flag("--models-autoload", "autoloads", env="*", off="--no-models-autoload"),
    Flag("--sleep-idle-seconds", "idle_seconds", _idle_seconds, "N"),
))

ACCESS = Group("access", (
    Flag("--api-key", "api_keys", nonempty_list, "KEY,...", "require one of these",
         "=LLAMA_API_KEY", adds=True),
    Flag("--api-key-file", "api_keys", files.keys, "FILE", env="*", adds=True),
    Flag("--cors-origins", "cors_origins", nonempty_list, "ORIGIN,...",
         "web pages that may call; also localhost or *", "*", adds=True),
    Flag("--allowed-hosts", "allowed_hosts", nonempty_list, "NAME,...", adds=True),
    Flag("--ssl-cert-file", "certificate", files.path, "FILE", env="*"),
    Flag("--ssl-key-file", "private_key", files.path, "FILE", env="*"),
))

EMBEDDINGS = Group("embeddings", (
    Flag("--embeddings --embedding", "embeddings", env="*"),
    Flag("--reranking --rerank", "pooling", lambda on: "rank" if boolean(on) else None, env="*"),
    Flag("--pooling", "pooling", choice(*POOLINGS), "|".join(POOLINGS), env="*"),
))

LOG = Group("log", (
    Flag("-lv --verbosity --log-verbosity", "verbosity", whole(), "N",
         env="LOG_VERBOSITY =LLAMA_LOG_VERBOSITY"),
    Flag("-v --verbose --log-verbose", "verbosity", lambda _: 4),
    Flag("--log-disable", "verbosity", lambda _: 0),
    Flag("--log-file", "log_file", files.path, "FILE", env="* =LLAMA_LOG_FILE"),
    Flag("--log-timestamps", "log_timestamps", env="* =LLAMA_LOG_TIMESTAMPS",
         off="--no-log-timestamps"),
))
# fmt: on
