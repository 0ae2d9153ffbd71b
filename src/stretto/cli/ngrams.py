"""`stretto ngrams`"""

import logging

from stretto.cli.flags.parser import Given, UsageError
from stretto.cli.loading import model_path
from stretto.core.folders import local_path
from stretto.draft.corpus import read_corpus
from stretto.draft.ngrams.counts import Counts
from stretto.draft.ngrams.file import write_counts
from stretto.weights.model_file import ModelFile
from stretto.weights.tokenizer import Tokenizer

log = logging.getLogger(__name__)

_STATIC_ORDER = 2  # llama.cpp looks for no other in a static file


def run(given: Given) -> None:
    if "corpus" not in given:
        raise UsageError("name a corpus; see `stretto ngrams --help`")
    corpus = local_path(given["corpus"])
    target = local_path(given.get("outfile") or f"{corpus.stem}.ngrams")
    if target.exists() and not target.is_file():
        raise UsageError(f"{target} is a folder or a device; give --outfile the name of a file")
    model = model_path(given)
    if target.resolve() in (corpus.resolve(), model.resolve()):
        raise UsageError(f"{target} is an input; give --outfile another name")
    tokens = read_corpus(corpus, Tokenizer(ModelFile.open(model)))
    counts = Counts.of(tokens, [_STATIC_ORDER])
    write_counts(target, counts)
    log.info("wrote %s (%d n-grams)", target, counts.begins_gram().sum())
