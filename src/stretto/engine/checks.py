"""Refuses what a model cannot serve, on the caller's thread."""

from stretto.core.errors import ContextExceededError, RequestError, UnsupportedError
from stretto.core.media import LONGEST_BLOCK, Placed
from stretto.engine.messages import EmbeddingRequest, Request
from stretto.engine.model import Model
from stretto.sampling.sampler import banned_tokens

ONLY_TRANSCRIBES = (
    "this model only transcribes; use /v1/audio/transcriptions or `stretto transcribe`"
)


def check_request(model: Model, request: Request) -> None:
    if not model.layout.causal:
        raise UnsupportedError("this model writes no text; use it to embed or to rerank")
    if model.wiring.listener:
        raise UnsupportedError(ONLY_TRANSCRIBES)
    if encoder := model.wiring.encoder:  # a prompt must begin with one whole window of sound
        runs = [(start, run.length) for start, run in request.media]
        if runs != [(0, encoder.positions)]:
            raise UnsupportedError(ONLY_TRANSCRIBES)
    if not request.prompt:
        raise RequestError("prompt", "it is empty")
    if len(request.prompt) > model.longest_prompt:
        raise ContextExceededError(len(request.prompt), model.longest_read + 1)
    model.check_tokens("prompt", request.prompt)
    if problem := media_problem(model, request.media, len(request.prompt)):
        raise RequestError("prompt", problem)
    model.check_tokens("logit_bias", request.sampling.logit_bias)
    if len(banned_tokens(request.sampling, model.tokenizer.end_tokens)) == len(model.tokenizer):
        raise RequestError("logit_bias", "it bans every token")


def check_fit(model: Model, request: Request) -> None:
    length, room = request.most_read, model.longest_read
    if length > room:
        is_compressed = length < len(request.prompt)
        remedy = "raise -c, or lower --prefill-keep-ratio" if is_compressed else "raise -c"
        raise ContextExceededError(length, room + 1, remedy=remedy)


def check_embedding(model: Model, request: EmbeddingRequest, field: str) -> None:
    if model.wiring.encoder or model.wiring.listener:
        raise UnsupportedError(ONLY_TRANSCRIBES)
    if not request.prompt:
        raise RequestError(field, "it is empty")
    if len(request.prompt) > model.context:
        remedy = "set truncate_prompt_tokens"
        raise ContextExceededError(len(request.prompt), model.context, field, remedy)
    model.check_tokens(field, request.prompt)


def media_problem(model: Model, media: Placed, length: int) -> str | None:
    """Why a sequence of `length` tokens cannot have these media, if it cannot."""
    end = 0
    for start, run in media:
        if not model.encoder:
            return "it has media, and the server has no projector (--mmproj)"
        fits = end <= start and 0 < run.length <= length - start
        if not (fits and all(0 <= number < 2**24 for number in run[1:])):
            return "an image lies outside it"
        try:
            rows = model.encoder.rows(run.tile)
        except ValueError as error:  # a tile that is not for this encoder
            return str(error)
        if run.first + run.length > rows:
            return "an image was cut up for another projector"
        if run.both_ways and run.length > LONGEST_BLOCK:
            return f"an image has more than {LONGEST_BLOCK} tokens"
        end = start + run.length
    return None
