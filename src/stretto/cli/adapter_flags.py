"""The flags of LoRA adapters and control vectors, in llama.cpp's and ik_llama.cpp's syntax."""

import argparse
from typing import Any

from stretto.core.settings import Scaled


class _Scaled(argparse.Action):
    """`FILE:SCALE,...` or `FILE SCALE`"""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        args: argparse.Namespace,
        values: Any,
        flag: Any = None,
    ) -> None:
        pairs = [values] if len(values) > 1 else [e.rsplit(":", 1) for e in values[0].split(",")]
        try:
            scaled = [(path, float(scale)) for path, scale in pairs]
        except ValueError:
            raise argparse.ArgumentError(self, "expected FILE:SCALE,... or FILE SCALE") from None
        setattr(args, self.dest, [*getattr(args, self.dest), *scaled])


def _unscaled(text: str) -> list[Scaled]:
    return [(path, 1.0) for path in text.split(",") if path]


def add_adapters(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("adapters")
    for flag, dest, purpose in (
        ("--lora", "lora", "apply LoRA adapters: GGUF files or PEFT folders"),
        ("--control-vector", "control_vectors", "apply control vectors"),
    ):
        group.add_argument(
            flag,
            dest=dest,
            default=[],
            type=_unscaled,
            action="extend",
            metavar="FILE,...",
            help=purpose,
        )
        group.add_argument(
            f"{flag}-scaled",
            dest=dest,
            nargs="+",
            action=_Scaled,
            metavar=("FILE:SCALE,...", "SCALE"),
            help="with a scale; also as FILE SCALE",
        )
    group.add_argument(
        "--lora-init-without-apply", action="store_true", help="load the adapters with scale 0"
    )
    group.add_argument(
        "--control-vector-layer-range",
        nargs=2,
        type=int,
        metavar=("FIRST", "LAST"),
        help="(default: all)",
    )
