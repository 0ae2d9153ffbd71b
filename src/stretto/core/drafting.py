"""How tokens are guessed: a server's settings, and a request's own."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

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
    # For those that look things up
    size_n: int | None = None  # the tokens that must match
    size_m: int | None = None  # the most that are copied from behind a match
    min_hits: int | None = None  # how often they must have occurred

    def over(self, other: "Stage") -> Self:
        """With the other's settings for those that it leaves open."""
        taken = {name: getattr(other, name) for name, own in vars(self).items() if own is None}
        return replace(self, **taken)


LOOKUP_DEFAULTS = {
    stage.type: stage
    for stage in (
        Stage("ngram-simple", DEEPEST_DRAFT, 0, 0.0, 12, 48, 1),
        Stage("ngram-map-k", DEEPEST_DRAFT, 0, 0.0, 12, 48, 1),
        Stage("ngram-map-k4v", DEEPEST_DRAFT, 0, 0.66, 12, 48, 1),
        Stage("ngram-mod", DEEPEST_DRAFT, 48, 0.0, 24, DEEPEST_DRAFT, 1),
        Stage("ngram-cache", 8, 0, 0.5, 1, DEEPEST_DRAFT, 1),
        Stage("suffix", 16, 0, 0.1, 5, DEEPEST_DRAFT, 1),
    )
}


@dataclass(frozen=True)
class DraftOptions:
    """For one request."""

    # None lets the governor choose. Otherwise the first of these to propose is verified whole.
    stages: tuple[Stage, ...] | None = None
    limits: Stage = Stage("auto")  # under the governor
    prediction: tuple[int, ...] = ()  # what the caller expects the reply to be

    @classmethod
    def of(cls, named: Iterable[Stage]) -> Self:
        """`auto` and `none` undo what was named before them. An `n_max` of 0 turns a stage off."""
        limits, by_type = Stage("auto"), dict[str, Stage]()
        is_auto = True
        for stage in named:
            is_auto = stage.type == "auto"
            if stage.type in ("auto", "none"):
                limits, by_type = stage if is_auto else Stage("auto"), {}
            else:
                by_type[stage.type] = stage
        if is_auto and limits.n_max != 0:
            return cls(None, limits)
        stages = (by_type[name] for name in (*LOOKUP_TYPES, *HEAD_TYPES) if name in by_type)
        return cls(tuple(stage for stage in stages if stage.n_max != 0))

    @property
    def named(self) -> tuple[Stage, ...]:
        """What `of` would take to make these."""
        return (self.limits,) if self.stages is None else self.stages or (Stage("none"),)


@dataclass(frozen=True)
class DraftSettings:
    options: DraftOptions = field(default_factory=DraftOptions)  # for requests that give none
    model: str = ""  # a draft model or a trained head: a file, a folder or a repository
    static_ngrams: str = ""  # files in llama.cpp's format
    dynamic_ngrams: str = ""
    corpus: str = ""
    mtp: bool = True  # whether a head in the model's own file is used
