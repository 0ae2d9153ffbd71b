"""Parts of a reply that look the same in every dialect."""

import math
from dataclasses import fields

from stretto.api.wire import Json
from stretto.engine.messages import Request, Token, Usage
from stretto.weights.tokenizer import Tokenizer


def timings(usage: Usage) -> Json:
    read, written = usage.prompt_tokens - usage.cached_tokens, usage.reply_tokens
    return {
        "cache_n": usage.cached_tokens,
        "prompt_n": read,
        **_rates("prompt", read, usage.prompt_seconds),
        "predicted_n": written,
        # The first token comes with the prompt's last step.
        **_rates("predicted", max(written - 1, 0), usage.reply_seconds),
    }


def _rates(prefix: str, steps: int, seconds: float) -> Json:
    return {
        f"{prefix}_ms": seconds * 1000,
        f"{prefix}_per_token_ms": seconds * 1000 / steps if steps else 0.0,
        f"{prefix}_per_second": steps / seconds if seconds else 0.0,
    }


def probabilities(tokens: list[Token], tokenizer: Tokenizer) -> list[Json]:
    def entry(token: int, logprob: float | None) -> Json:
        piece = tokenizer.piece(token)
        text = piece.decode(errors="ignore")
        return {"id": token, "token": text, "bytes": list(piece), "logprob": logprob}

    return [
        entry(token.id, token.logprob) | {"top_logprobs": [entry(*a) for a in token.alternatives]}
        for token in tokens
    ]


def generation_settings(request: Request, *, stream: bool = False) -> Json:
    sampling = request.sampling
    limit = -1 if request.max_tokens is None else request.max_tokens
    return {field.name: getattr(sampling, field.name) for field in fields(sampling)} | {
        "logit_bias": [
            {"token": token, "bias": bias if math.isfinite(bias) else None}
            for token, bias in sampling.logit_bias.items()
        ],
        "n_predict": limit,
        "max_tokens": limit,
        "stop": request.stop,
        "n_probs": request.top_logprobs or 0,
        "stream": stream,
        "samplers": ["penalties", "top_k", "top_p", "min_p", "temperature"],
    }
