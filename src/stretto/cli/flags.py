"""Every flag. Where llama-server has the same one, it is spelled in the same ways."""

import argparse
import os
from collections.abc import Callable
from typing import NoReturn

from stretto.cli.adapter_flags import add_adapters
from stretto.core.settings import CACHE_TYPES, MOST_THREADS, OUTPUT_TYPES, POOLINGS, EngineSettings
from stretto.core.version import BUILD


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"stretto: {message}; see `{self.prog} --help`\n")


def _whole(least: int, most: int = 2**31 - 1) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not least <= (value := int(text)) <= most:
            raise argparse.ArgumentTypeError(f"must be from {least} to {most}, not {value}")
        return value

    return number


def _comma_list(text: str) -> list[str]:
    items = [item.strip() for item in text.split(",") if item.strip()]
    if not items:
        raise argparse.ArgumentTypeError("must not be empty")
    return items


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="stretto", description="A fast, exact LLM inference server.")
    parser.add_argument("--version", action="version", version=BUILD)
    parser.set_defaults(  # for the commands that lack these flags
        pooling="",
        lora=[],
        lora_init_without_apply=False,
        control_vectors=[],
        control_vector_layer_range=None,
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary, *adders in (
        ("serve", "serve a model over HTTP", _add_model, add_adapters, _add_server),
        ("chat", "talk to a model in the terminal", _add_model, add_adapters, _add_chat),
        ("bench", "measure a model's speed on this machine", _add_model, _add_bench),
        ("inspect", "describe a model, and the memory that it needs", _add_inspect, add_adapters),
        ("convert", "convert a safetensors checkpoint to GGUF", _add_convert),
    ):
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        for add in adders:
            add(command)
    return parser


def engine_settings(args: argparse.Namespace) -> EngineSettings:
    layers = args.control_vector_layer_range
    return EngineSettings(
        context=args.ctx_size,
        parallel=args.parallel if args.parallel > 0 else EngineSettings.parallel,
        threads=max(args.threads, 0),
        batch=args.batch_size,
        cache_type_k=args.cache_type_k,
        cache_type_v=args.cache_type_v,
        cache_ram=args.cache_ram,
        pooling=args.pooling,
        lora=tuple((path, 0.0 if args.lora_init_without_apply else s) for path, s in args.lora),
        control_vectors=tuple(args.control_vectors),
        control_vector_layers=layers and tuple(layers),
    )


def _add_model(parser: argparse.ArgumentParser, *, positional: bool = False) -> None:
    source = parser.add_argument_group("model").add_mutually_exclusive_group(required=True)
    if positional:
        source.add_argument("name", nargs="?", metavar="MODEL", help="what -m or -hf would take")
    source.add_argument(
        "-m", "--model", metavar="PATH", help="a GGUF file, or a checkpoint's FOLDER[:TYPE]"
    )
    source.add_argument(
        "-hf", "-hfr", "--hf-repo", metavar="REPO[:QUANT]", help="a repository on the Hub"
    )
    engine, usual = parser.add_argument_group("engine"), EngineSettings()
    for short, long, kind, default, purpose in (
        ("-c", "--ctx-size", _whole(0), usual.context, "tokens in one request; 0 is the model's"),
        ("-np", "--parallel", _whole(-1), usual.parallel, "requests that run at once"),
        ("-t", "--threads", _whole(-1, MOST_THREADS), usual.threads, "0 is the physical cores"),
        ("-b", "--batch-size", _whole(1), usual.batch, "tokens in one step"),
        ("-cram", "--cache-ram", _whole(-1), usual.cache_ram, "MiB of pages beyond one context"),
    ):
        text = f"{purpose} (default: {default})"
        engine.add_argument(short, long, type=kind, default=default, metavar="N", help=text)
    for letter, held in ("k", "keys"), ("v", "values"):
        engine.add_argument(
            f"-ct{letter}",
            f"--cache-type-{letter}",
            choices=CACHE_TYPES,
            default=usual.cache_type_k,
            help=f"format of cached {held} (default: %(default)s)",
        )
    engine.add_argument("--spec-type", choices=["none"], default="none", help="speculation")


def _add_server(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("server")
    group.add_argument("--host", default="127.0.0.1", help="(default: %(default)s)")
    group.add_argument("--port", type=_whole(0, 65535), default=8080, help="(default: %(default)s)")
    group.add_argument("-a", "--alias", metavar="NAME", help="the model's name in replies")
    for flag, metavar, purpose in (
        ("--api-key", "KEY,...", "require one of these keys (or LLAMA_API_KEY)"),
        ("--cors-origins", "ORIGIN,...", "let web pages from these origins call; * is any"),
        ("--allowed-hosts", "NAME,...", "further Host names, when on loopback with no key"),
    ):
        group.add_argument(flag, type=_comma_list, action="extend", metavar=metavar, help=purpose)
    group.add_argument(
        "--control-vector-dir", metavar="DIR", help="where requests may load control vectors from"
    )
    group = parser.add_argument_group("embeddings")
    group.add_argument(
        "--embeddings", "--embedding", action="store_true", help="serve them from any model"
    )
    group.add_argument("--pooling", choices=POOLINGS, default="", help="(default: the model's)")
    group.add_argument(
        "--reranking",
        "--rerank",
        dest="pooling",
        action="store_const",
        const="rank",
        help="the same as --pooling rank",
    )


def api_keys(args: argparse.Namespace) -> tuple[str, ...]:
    keys = args.api_key or os.environ.get("LLAMA_API_KEY", "").split(",")
    return tuple(key.strip() for key in keys if key.strip())


def _add_chat(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("chat")
    group.add_argument("-sys", "--system-prompt", metavar="TEXT", help="the system message")
    group.add_argument("--temp", type=float, metavar="T", help="temperature (default: the model's)")
    group.add_argument("-s", "--seed", type=int, metavar="N", help="(default: random)")
    group.add_argument("-n", "--n-predict", type=_whole(-1), metavar="N", help="tokens in a reply")


def _add_bench(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("bench")
    group.add_argument(
        "-r", "--repetitions", type=_whole(1), default=3, metavar="N", help="(default: %(default)s)"
    )
    group.add_argument("--json", action="store_true", help="print JSON instead of a table")


def _add_inspect(parser: argparse.ArgumentParser) -> None:
    _add_model(parser, positional=True)
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")


def _add_convert(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="REPO_OR_FOLDER")
    parser.add_argument(
        "--outtype", choices=OUTPUT_TYPES, type=str.lower, help="(default: q8_0; for encoders, f16)"
    )
    parser.add_argument("--outfile", metavar="FILE", help="(default: NAME-TYPE.gguf)")
