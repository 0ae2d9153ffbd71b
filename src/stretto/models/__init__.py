"""Model families: one file each, which wires shared blocks over `Ops`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from stretto.backends.ops import Network, Ops, Rows
from stretto.core.errors import ModelError
from stretto.models.drafters.network import DraftNetwork
from stretto.models.families import (
    bert,
    deepseek,
    gemma3,
    gemma4,
    glm4_moe,
    gpt_oss,
    granite,
    laguna,
    llama,
    qwen,
    qwen35,
    soprano,
    voxtral_realtime,
    whisper,
)
from stretto.models.head import Head
from stretto.models.listener import Listener
from stretto.models.lora import Adapter
from stretto.models.source import Source
from stretto.weights.model_file import ModelFile

if TYPE_CHECKING:
    from stretto.models.audio.whisper import WhisperEncoder

FAMILIES: dict[str, Callable[[Source], Network]] = {
    "llama": llama.llama,
    "mistral3": llama.llama,
    "phi3": llama.phi3,
    "qwen2": qwen.qwen2,
    "qwen3": qwen.qwen3,
    "qwen3moe": qwen.qwen3,
    "qwen2vl": qwen.qwen2_vl,
    "qwen3vl": qwen.qwen3_vl,
    "qwen3vlmoe": qwen.qwen3_vl,
    "qwen35": qwen35.qwen35,
    "qwen35moe": qwen35.qwen35,
    "qwen3next": qwen35.qwen35,
    "gemma3": gemma3.gemma3,
    "gemma4": gemma4.Gemma4,
    "gpt-oss": gpt_oss.gpt_oss,
    "granite": granite.granite,
    "granitemoe": granite.granite,
    "laguna": laguna.laguna,
    "deepseek2": deepseek.deepseek,
    "glm4moe": glm4_moe.glm4_moe,
    "voxtral_realtime": voxtral_realtime.VoxtralRealtime,
    "soprano": soprano.soprano,
    "bert": bert.Bert,
    "nomic-bert": bert.Bert,
    "gemma-embedding": gemma3.embedding_gemma,
    "whisper": whisper.Whisper,
}


@dataclass(frozen=True)
class Wiring:
    """A network, with what turns its hidden states into embeddings."""

    source: Source
    network: Network
    head: Head
    drafter: DraftNetwork | None = None

    @property
    def encoder(self) -> "WhisperEncoder | None":
        """If the model's own file has one, every sequence begins with its rows."""
        return self.network.encoder if isinstance(self.network, whisper.Whisper) else None

    @property
    def listener(self) -> Listener | None:
        """If each position needs a row of sound."""
        network = self.network
        return network.listener if isinstance(network, voxtral_realtime.VoxtralRealtime) else None

    @property
    def draft_file(self) -> ModelFile | None:
        """Unless the drafter is part of the model."""
        if self.drafter and self.drafter.source is not self.source:
            return self.drafter.source.file
        return None

    @property
    def size(self) -> int:
        """Of all weights, in bytes."""
        parts = self.source.file, *self.source.adapters, self.draft_file
        return sum(part.size for part in parts if part)

    def forward(self, ops: Ops[Rows]) -> Rows:
        return self.drafter.follow(ops) if self.drafter else self.network.forward(ops)


def build_network(file: ModelFile, context: int = 0, adapters: Sequence[Adapter] = ()) -> Wiring:
    """`context` is the longest sequence that will be run; 0 is the model's own limit."""
    if (kind := file.get("general.type", str, "model")) != "model":
        raise ModelError(f"{file.path} is of the type {kind!r}; name the language model itself")
    source = Source(file, context, adapters)
    if source.family not in FAMILIES:
        raise ModelError(
            f"{file.path} is of the family {source.family[:80]!r}, which is not supported; "
            f"use one of: {', '.join(FAMILIES)}"
        )
    wiring = Wiring(source, FAMILIES[source.family](source), Head(source))
    source.check_all_used()
    return wiring
