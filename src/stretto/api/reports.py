"""Parts of a reply that look the same in every dialect."""

import math
from collections.abc import Iterable

from stretto.api.wire import Json
from stretto.engine.messages import Progress, Token, Usage
from stretto.weights.tokenizer import Tokenizer

_LOG_OF_ZERO = -3.4028234663852886e38  # the lowest float32


def timings(usage: Usage) -> Json:
    read, written = usage.prompt_tokens - usage.cached_tokens, usage.reply_tokens
    return {
        "cache_n": usage.cached_tokens,
        "prompt_n": read,
        **_rates("prompt", read, usage.prompt_seconds),
        "predicted_n": written,
        # The first token comes with the prompt's last step.
        **_rates("predicted", max(written - 1, 0), usage.reply_seconds),
        **({"draft_n": usage.drafted, "draft_n_accepted": usage.accepted} if usage.drafted else {}),
        **({"lossy": usage.lossy} if usage.lossy else {}),
        **({"dropped_n": usage.dropped} if usage.dropped else {}),
    }


def losses(usage: Usage) -> Json:
    """For a reply that otherwise has no timings."""
    return {"timings": timings(usage)} if usage.lossy else {}


def _rates(prefix: str, steps: int, seconds: float) -> Json:
    return {
        f"{prefix}_ms": seconds * 1000,
        f"{prefix}_per_token_ms": seconds * 1000 / steps if steps else 0.0,
        f"{prefix}_per_second": steps / seconds if seconds else 0.0,
    }


def progress(update: Progress) -> Json:
    counts = {"total": update.total, "cache": update.cached, "processed": update.computed}
    return {"prompt_progress": counts | {"time_ms": round(update.seconds * 1000)}}


def probabilities(tokens: Iterable[Token], tokenizer: Tokenizer) -> list[Json]:
    return [
        probability(
            tokenizer, token.id, token.logprob, token.alternatives, after_chain=token.after_chain
        )
        for token in tokens
    ]


def probability(
    tokenizer: Tokenizer,
    token: int,
    logprob: float | None,
    alternatives: Iterable[tuple[int, float]],
    *,
    after_chain: bool = False,
) -> Json:
    own, others = ("prob", "top_probs") if after_chain else ("logprob", "top_logprobs")

    def entry(token: int, logprob: float | None) -> Json:
        piece = tokenizer.piece(token)
        if logprob is not None:
            logprob = math.exp(logprob) if after_chain else max(logprob, _LOG_OF_ZERO)
        return {
            "id": token,
            "token": piece.decode(errors="ignore"),
            "bytes": list(piece),
            own: logprob,
        }

    return entry(token, logprob) | {others: [entry(*other) for other in alternatives]}
