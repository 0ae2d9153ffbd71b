"""A model's perplexity on a text, by the method of llama.cpp's `llama-perplexity -c 512`.

The text is cut into chunks, and the second half of each chunk is scored.
"""

import argparse
import math
from pathlib import Path

from stretto.core.batch import Batch, Span, pages_for
from stretto.core.settings import CACHE_TYPES, EngineSettings
from stretto.engine.model import load_model

CHUNK = 512


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("text", type=Path)
    parser.add_argument("--cache-type", choices=CACHE_TYPES, default="f16")
    args = parser.parse_args()

    kind = args.cache_type
    model = load_model(args.model, EngineSettings(CHUNK, cache_type_k=kind, cache_type_v=kind))
    tokenizer, backend = model.tokenizer, model.backend
    tokens = tokenizer.with_bos(tokenizer.encode(args.text.read_text(), parse_control=False))
    losses = []
    for start in range(0, len(tokens) - CHUNK + 1, CHUNK):
        chunk = tokens[start : start + CHUNK]
        if tokenizer.adds_bos:
            chunk = tokenizer.with_bos(chunk[1:])
        pages = list(range(pages_for(CHUNK)))
        rows = backend.run(Batch([Span(chunk, 0, pages, CHUNK // 2, pages, new_state=0)]))
        for row, target in enumerate(chunk[CHUNK // 2 + 1 :]):
            losses.append(rows[row].log_total - float(backend.logits(row)[target]))
    print(f"{math.exp(sum(losses) / len(losses)):.4f} over {len(losses)} tokens")


if __name__ == "__main__":
    main()
