"""How tokens are guessed: a server's settings, and a request's own."""

from dataclasses import dataclass, field

# In llama.cpp's order of priority
LOOKUP_TYPES = (
    "ngram-simple",
    "ngram-map-k",
    "ngram-map-k4v",
    "ngram-mod",
    "ngram-cache",
    "suffix",
)
HEAD_TYPES = ("draft-simple", "draft-eagle3", "draft-mtp", "draft-dflash")
DEEPEST_DRAFT = 64


@dataclass(frozen=True)
class Stage:
    """One drafter that was asked for by name. What is None has that drafter's default."""

    type: str
    n_max: int | None = None  # the longest draft
    n_min: int | None = None  # a shorter one is dropped
    p_min: float | None = None  # it stops before a token that is less likely


@dataclass(frozen=True)
class DraftOptions:
    """For one request."""

    # None lets the governor choose. Otherwise the first of these to propose is verified whole.
    stages: tuple[Stage, ...] | None = None
    limits: Stage = Stage("auto")  # under the governor
    prediction: tuple[int, ...] = ()  # what the caller expects the reply to be


@dataclass(frozen=True)
class DraftSettings:
    options: DraftOptions = field(default_factory=DraftOptions)  # for requests that give none
    model: str = ""  # a draft model or a trained head: a file, a folder or a repository
