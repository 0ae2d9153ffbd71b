"""Context shift: which tokens a sequence drops, once it has outgrown the context."""

from typing import NamedTuple

from stretto.core.batch import AdapterUse, Traits

_LONGEST_LEAST_RUN = 32


class Cut(NamedTuple):
    """A function of the length alone, so that the next turn's prompt is cut in the same place."""

    context: int
    keep: int  # the first tokens, which always stay
    step: int  # so many go at a time

    @classmethod
    def of(cls, context: int, keep: int, discard: int) -> "Cut":
        keep = max(min(keep, context - 4), 0)
        return cls(context, keep, max(min(discard or (context - keep) // 2, context - keep - 1), 1))

    @property
    def least_run(self) -> int:
        """Short enough for what a cut leaves to be found, and moved."""
        return min(max((self.context - self.keep - self.step) // 2, 1), _LONGEST_LEAST_RUN)

    def discarded(self, length: int) -> int:
        return max((length - self.context) // self.step + 1, 0) * self.step

    def apply(self, tokens: list[int]) -> list[int]:
        return tokens[: self.keep] + tokens[self.keep + self.discarded(len(tokens)) :]

    def adjusted(self, traits: Traits, discarded: int) -> Traits:
        """The traits, with the positions in them moved down like the tokens."""

        def moved(use: AdapterUse) -> AdapterUse:
            first = use.first_position
            return use._replace(first_position=max(first - discarded, min(first, self.keep)))

        draw = traits.draw
        return traits._replace(
            adapters=tuple(map(moved, traits.adapters)),
            draw=draw and draw._replace(first_position=draw.first_position - discarded),
        )
