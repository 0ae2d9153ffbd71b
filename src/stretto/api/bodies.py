"""The fields that the generation routes share."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from stretto.chat.attachments import MEDIA_MARKER, NEEDS_PROJECTOR, Attachment, Prepared
from stretto.chat.media_reader import Item, Sender
from stretto.chat.options import Options
from stretto.chat.prompts import Prompt, as_batch
from stretto.chat.service import Service
from stretto.core.display import in_units
from stretto.core.errors import RequestError
from stretto.core.fields import Fields, Text
from stretto.core.media import pixel_bytes
from stretto.core.text import well_formed
from stretto.engine.messages import Request

MOST_CHOICES = 1024
_MOST_BATCH_BYTES = 2**30  # of pixels; the context bounds only those of one prompt


class StreamOptions(Fields):
    include_usage: bool = False


class GenerationBody(Options):
    """The fields of every generation route."""

    stream: bool = False
    stream_options: StreamOptions = Field(default_factory=StreamOptions)
    timings_per_token: bool = False
    return_progress: bool = False
    verbose: bool = False
    echo: bool = False
    sse_ping_interval: Annotated[float, Field(le=86400)] = 30
    n: Annotated[int, Field(ge=1, le=MOST_CHOICES)] = 1
    n_cmpl: Annotated[int, Field(ge=1, le=MOST_CHOICES)] | None = None
    id_slot: int = -1
    system_prompt: Text | None = None

    @property
    def choices_per_prompt(self) -> int:
        return self.n_cmpl or self.n

    def prefixed(self, service: Service, prompt: Prompt) -> Prompt:
        """Behind the raw `system_prompt`, which takes over any BOS."""
        usual = service.serving.defaults.get("system_prompt", "")
        if not (text := usual if self.system_prompt is None else self.system_prompt):
            return prompt
        opening = service.model.tokenizer.with_bos([])
        replaced = len(opening) * (prompt.tokens[:1] == opening)
        return prompt.with_opening(service.prompts.from_raw(text), replaced)

    def requests(
        self, service: Service, prompts: list[Prompt], tenant: str, **constraints: Any
    ) -> list[Request]:
        """The kth choice of a prompt uses seed + k."""
        slot = self.id_slot % service.model.settings.parallel if self.id_slot >= 0 else -1
        common: dict[str, Any] = {
            "slot": slot,
            "reports_progress": self.return_progress and self.stream,
        }

        def first_for(prompt: Prompt) -> Request:
            tokens, media = self.prefixed(service, prompt)
            opening = len(tokens) - len(prompt.tokens)
            return service.request(
                tokens, self, tenant, media=media, opening=opening, **constraints
            )

        return [
            replace(first, sampling=replace(first.sampling, seed=first.sampling.seed + k), **common)
            for first in map(first_for, prompts)
            for k in range(self.choices_per_prompt)
        ]


class RawPromptBody(GenerationBody):
    prompt: Any

    def prompts(self, service: Service, sender: Sender) -> list[Prompt]:
        prompts = as_batch(self.prompt)
        if len(prompts) * self.choices_per_prompt > MOST_CHOICES:
            raise RequestError("prompt", f"a batch may ask for at most {MOST_CHOICES} replies")
        read, size = list[Prompt](), 0
        for at, each in enumerate(prompts):
            field = f"prompt[{at}]" if prompts is self.prompt else "prompt"
            if size > _MOST_BATCH_BYTES:
                problem = (
                    f"the batch's decoded media pass the limit of {in_units(_MOST_BATCH_BYTES)}"
                )
                raise RequestError(field, f"{problem}; send the rest in another call")
            read.append(_raw_prompt(service, sender, each, field))
            size += pixel_bytes(run for _, run in read[-1].media)
        return read


def _raw_prompt(service: Service, sender: Sender, given: Any, field: str) -> Prompt:
    match given:
        case {"multimodal_data": media} if media:
            return _with_media(service, sender, given.get("prompt_string"), media, field)
        case {"prompt_string": str(text)}:
            given = text
    return Prompt(service.prompts.from_raw(given))


def _with_media(service: Service, sender: Sender, text: Any, sources: Any, field: str) -> Prompt:
    if not service.media:
        raise RequestError(field, f"this model reads only text; {NEEDS_PROJECTOR}")
    if not (isinstance(text, str) and isinstance(sources, list)):
        raise RequestError(field, "expected a text in prompt_string and a list in multimodal_data")
    service.prompts.check_length(len(text))
    first, *others = well_formed(text).split(MEDIA_MARKER)
    if len(others) != len(sources):
        counts = f"{len(others)} of the marker {MEDIA_MARKER} for {len(sources)} in multimodal_data"
        raise RequestError(field, f"prompt_string has {counts}; give one for each")
    attachments = [
        Attachment("", source, f"{field}.multimodal_data[{at}]")
        for at, source in enumerate(sources)
    ]
    service.media.read([Item(each, each.place, is_required=True) for each in attachments], sender)
    pieces: list[str | Prepared] = [first]
    for attachment, following in zip(attachments, others, strict=True):
        assert isinstance(attachment.outcome, Prepared)
        pieces += attachment.outcome, following
    return service.prompts.with_media(pieces, is_rendered=False)
