"""The commands, and the flags that each takes."""

from stretto.cli.flags import files
from stretto.cli.flags.drafting import DRAFTING, DRAFTING_SPELLINGS
from stretto.cli.flags.flag import Command, Flag, Group
from stretto.cli.flags.model import ADAPTERS, CACHE, CACHE_DIR, ENGINE, MEDIA, MODEL, ROPE, SOURCES
from stretto.cli.flags.peers import PEERS
from stretto.cli.flags.presets import PRESETS
from stretto.cli.flags.replies import LIMITS, SAMPLING, TEMPLATES
from stretto.cli.flags.server import ACCESS, EMBEDDINGS, LOG, ROUTER, SERVER
from stretto.cli.flags.values import choice, whole
from stretto.core.settings import OUTPUT_TYPES

_NAMED_MODEL = "(-m PATH | -hf REPO | -mu URL)"
_JSON = Flag("--json", "json", help="print JSON instead of a table")
_FORMATS = "text", "srt", "vtt", "json", "verbose_json"
_REPLIES = TEMPLATES, SAMPLING, LIMITS
_UNLISTED = PEERS._replace(flags=PEERS.flags + DRAFTING_SPELLINGS)
_UNMEASURED = tuple(
    flag._replace(notice="only text is measured", harmless="off") for flag in MEDIA.flags
)

# fmt: off
_CHAT = Group("chat", (
    Flag("-sys --system-prompt", "system_message", str, "TEXT", "the system message"),
    Flag("-sysf -spf --system-prompt-file", "system_message",
         lambda name: files.prompt(name).rstrip(), "FILE"),
))
_CLUSTER = Group("cluster", (Flag("--replicas", "replicas", whole(1, 256), "N", "(2)"),))
_BENCH = Group("bench", (Flag("-r --repetitions", "repetitions", whole(1), "N", "(3)"), _JSON))
_CONVERT = Group("output", (
    Flag("--outtype", "outtype", choice(*OUTPUT_TYPES), "TYPE",
         f"{' '.join(OUTPUT_TYPES)} (q8_0; for encoders, f16)"),
    Flag("--outfile", "outfile", str, "FILE", "(NAME-TYPE.gguf)"),
    Flag("--mmproj", "writes_projector", help="write the projector, not the language model"),
))
_TRANSCRIPT = Group("transcript", (
    Flag("-l --language", "language", str, "CODE", "such as en (detected)"),
    Flag("-tr --translate", "translates", help="into English"),
    Flag("--prompt", "transcript_prompt", str, "TEXT", "earlier text, or how names are spelled"),
    Flag("--format", "response_format", choice(*_FORMATS), "FORMAT",
         f"{' '.join(_FORMATS)} (text)"),
))
_NGRAMS = Group("output", (Flag("--outfile", "outfile", str, "FILE", "(CORPUS.ngrams)"),))

COMMANDS = {command.name: command for command in (
    Command("serve", "serve a model, or many, over HTTP", f"[{_NAMED_MODEL[1:-1]}]",
            (MODEL, ROUTER, SERVER, ACCESS, ENGINE, CACHE, DRAFTING, *_REPLIES, MEDIA, EMBEDDINGS,
             ADAPTERS, ROPE, LOG, _UNLISTED._replace(flags=_UNLISTED.flags + PRESETS))),
    Command("cluster", "serve replicas of a model on a local Ray", _NAMED_MODEL,
            (MODEL, _CLUSTER, SERVER, ACCESS, ENGINE, CACHE, DRAFTING, *_REPLIES, MEDIA, EMBEDDINGS,
             ADAPTERS, ROPE, LOG, _UNLISTED), needs=SOURCES),
    Command("chat", "talk to a model in the terminal", _NAMED_MODEL,
            (MODEL, _CHAT, ENGINE, CACHE, DRAFTING, *_REPLIES, MEDIA, ADAPTERS, ROPE, LOG,
             _UNLISTED),
            needs=SOURCES),
    Command("transcribe", "write down what an audio or video file says",
            f"FILE [{_NAMED_MODEL[1:-1]}]", (_TRANSCRIPT, MODEL, ENGINE, MEDIA, LOG), "audio",
            ("audio",)),
    Command("bench", "measure a model's speed on this machine", _NAMED_MODEL,
            (MODEL, _BENCH, ENGINE, DRAFTING,
             _UNLISTED._replace(flags=_UNLISTED.flags + _UNMEASURED)), needs=SOURCES),
    Command("inspect", "describe a model, and the memory that it needs", "(MODEL | -m PATH | ...)",
            (MODEL, Group("output", (_JSON,)), ENGINE, ADAPTERS, ROPE), "name", SOURCES),
    Command("convert", "convert a safetensors checkpoint to GGUF", "REPO_OR_FOLDER",
            (_CONVERT,), "source", ("source",)),
    Command("ngrams", "count a corpus's n-grams, for --lookup-cache-static",
            f"CORPUS {_NAMED_MODEL}", (MODEL, _NGRAMS), "corpus", SOURCES),
    Command("cache", "list or clear the prompts that are kept on disk", "[list | clear]",
            (Group("cache", (CACHE_DIR, _JSON)),), "action"),
    Command("doctor", "check this machine and this installation", "[--json]",
            (Group("output", (_JSON,)),)),
)}
# fmt: on
