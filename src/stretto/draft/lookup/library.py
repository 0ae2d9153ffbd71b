"""All that replies are looked up in, which the drafters of this package share."""

from stretto.draft.drafter import Reply
from stretto.draft.lookup.evidence import scale
from stretto.draft.lookup.history import History
from stretto.draft.lookup.search import Search, Source
from stretto.draft.lookup.text import Text


class Library:
    def __init__(self, corpus: Text | None = None) -> None:
        self.history = History()
        self._searches: dict[Reply, Search] = {}
        self._own, self._earlier = scale("own"), scale("earlier", 0.7)
        self._corpus = [Source(corpus, scale("corpus", 0.6))] if corpus else []

    def search(self, reply: Reply) -> Search:
        if not (search := self._searches.get(reply)):
            search = self._searches[reply] = Search(reply)
        search.catch_up()
        return search

    def sources(self, reply: Reply, *, only_own: bool = False) -> list[Source]:
        """Where to look, the most telling first. `search` must have been called for the reply."""
        own = Source(self._searches[reply].own, self._own)
        if only_own:
            return [own]
        earlier = self.history.of(reply.tenant)
        return [own, *([Source(earlier, self._earlier)] if earlier else ()), *self._corpus]

    def finish(self, reply: Reply) -> None:
        self._searches.pop(reply, None)
        if reply.tenant is not None and reply.options.stages != ():
            self.history.add(reply.tenant, reply.tokens)
