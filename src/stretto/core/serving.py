"""What a server's flags decide, beyond the engine's own settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any, Literal

ReasoningFormat = Literal["auto", "none", "deepseek", "deepseek-legacy"]


@dataclass(frozen=True)
class ChatSettings:
    template: str = ""  # a name, or Jinja source; by default the model's own
    template_variables: Mapping[str, Any] = field(default_factory=dict)
    reasoning: bool | None = None  # None is on, for a template that reads `enable_thinking`
    reasoning_effort: str = ""
    reasoning_format: ReasoningFormat = "auto"
    reasoning_budget: int = -1
    reasoning_budget_message: str = ""
    prefill_assistant: bool = True
    parallel_tool_calls: bool | None = None  # None is what the template can express
    template_date: date | None = None  # what templates take for today


@dataclass(frozen=True)
class ServingSettings:
    aliases: tuple[str, ...] = ()  # the first is the model's name; by default that of its file
    tags: tuple[str, ...] = ()
    # The generation fields of a request that leaves them out, by their names in a request
    defaults: Mapping[str, Any] = field(default_factory=dict)
    chat: ChatSettings = field(default_factory=ChatSettings)
    special: bool = False  # replies show control tokens
    verbose: bool = False  # OpenAI's replies have `__verbose`
    spm_infill: bool = False
    embeddings: bool = False
    metrics: bool = False
    slots: bool = True
    page: bool = True  # the web page, whose status view needs /status
    props: bool = False  # POST /props
    max_queue: int = 4096  # requests that may wait for their turn
    reply_memory: bool = False
    slot_folder: Path | None = None
    vector_folder: Path | None = None
    media_folder: Path | None = None  # in which `file://` URLs may name files
    allows_private_media: bool = False  # URLs may lead to private addresses
    least_image_tokens: int = 0  # 0 is the model's own bound
    most_image_tokens: int = 0
