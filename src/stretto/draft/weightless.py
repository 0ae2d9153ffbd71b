"""The drafters that need no weights."""

from stretto.core.drafting import LOOKUP_TYPES, DraftSettings
from stretto.core.errors import StrettoError
from stretto.core.folders import local_path
from stretto.draft.corpus import read_corpus
from stretto.draft.drafter import Drafter
from stretto.draft.forced import Forced
from stretto.draft.lookup.automatic import Lookup
from stretto.draft.lookup.library import Library
from stretto.draft.lookup.named import NamedLookup
from stretto.draft.lookup.text import Text
from stretto.draft.ngrams.drafter import NgramFiles
from stretto.draft.prediction import Prediction
from stretto.weights.tokenizer import Tokenizer

_LARGEST_CORPUS = 2**23  # tokens; its index takes up to 52 bytes for each


def weightless_drafters(settings: DraftSettings, tokenizer: Tokenizer) -> list[Drafter]:
    """They share their memory, so each must be told of every reply's end."""
    library = Library(_indexed(settings.corpus, tokenizer) if settings.corpus else None)
    files = NgramFiles(settings, len(tokenizer), library.history)
    return [
        Forced(),
        Prediction(),
        Lookup(library),
        *([files] if settings.static_ngrams or settings.dynamic_ngrams else []),
        *(NamedLookup(name, library, files.tables) for name in LOOKUP_TYPES),
    ]


def _indexed(corpus: str, tokenizer: Tokenizer) -> Text:
    tokens = read_corpus(local_path(corpus), tokenizer)
    if len(tokens) >= _LARGEST_CORPUS:
        raise StrettoError(
            f"the corpus {corpus} has {len(tokens)} tokens, and the limit is {_LARGEST_CORPUS}; "
            "shorten it, or count it with `stretto ngrams` and use -lcs"
        )
    return Text(tokens)
