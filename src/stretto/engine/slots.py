"""Saves, restores and erases the sequence that a slot stands for."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from io import BufferedIOBase
from typing import NamedTuple

from stretto.cache import slot_file
from stretto.cache.pieces import pieces_of
from stretto.cache.slot_file import Header, Saved, SlotFileError
from stretto.cache.tree import Scope
from stretto.core.batch import Traits
from stretto.core.errors import StrettoError
from stretto.engine.checks import media_problem
from stretto.engine.errand import Errand
from stretto.engine.loop import StepLoop
from stretto.engine.mailbox import Mailbox
from stretto.engine.media import Media
from stretto.engine.model import Model
from stretto.engine.sequence import Sequence
from stretto.engine.status import SlotContents
from stretto.engine.tiers import Tiers


class Restored(NamedTuple):
    tokens: int
    computed: int  # those of them for which the file had no state that serves here


class Slots:
    """Each action waits until the slot is idle, so the engine's thread must not call them."""

    def __init__(self, model: Model, tiers: Tiers, loop: StepLoop, mailbox: Mailbox) -> None:
        self._model, self._tiers, self._loop, self._mailbox = model, tiers, loop, mailbox

    def save(self, tenant: str, slot: int, file: BufferedIOBase) -> int:
        """Gives the number of tokens. What the cache has lost of them is computed again."""
        identity, stores = self._tiers.identity, self._model.backend.stores
        vocabulary = identity.vocabulary.hex()
        identity.learn()  # here, as hashing the weights would stall the engine's thread
        saved: list[int] = []

        def begin(done: Future[int]) -> None:
            empty = SlotContents(Scope(tenant), [])
            contents = self._loop.status.contents.get((tenant, slot), empty)
            saved[:], traits = contents.tokens, contents.scope.traits
            names = vocabulary, identity.numerics(traits).hex(), self._model.file.path.name
            tokens = [max(token, 0) for token in saved]  # the media have the rest
            header = Header(tokens, sorted(set(contents.marks)), traits, *names)

            def finish(sequence: Sequence) -> Iterator[None]:
                assert sequence.lease and stores
                self._tiers.pool.seal(sequence.lease)
                pieces = pieces_of(sequence.lease.path)
                try:
                    file.seek(0)  # it starts again if it is preempted
                    yield from slot_file.write(file, header, stores, pieces, contents.media)
                    file.truncate()
                except OSError as error:
                    raise StrettoError(f"cannot save the slot: {error.strerror}") from None

            # Of state that is lossy, or was to stay out of the cache, only the tokens are saved.
            is_cached = contents.shared and not (contents.scope.lossy or self._model.grouping)
            needed = contents if is_cached else contents._replace(tokens=[], media=())
            errand = Errand(slot, needed, finish, done, self._model.paging)
            self._tiers.look_up(errand.sequence)
            self._loop.add(errand)

        self._when_idle(slot, begin)
        return len(saved)

    def restore(self, tenant: str, slot: int, file: BufferedIOBase) -> Restored:
        """Raises SlotFileError, and then nothing has changed."""
        header = self.read_header(file)
        if len(header.tokens) >= (context := self._model.context):
            raise SlotFileError(f"has {len(header.tokens)} tokens, and -c is {context}")
        media = slot_file.read_media(file, header)
        if problem := media_problem(self._model, media, len(header.tokens)):
            raise SlotFileError(f"cannot be used: {problem}")
        header = header._replace(tokens=Media(media, tenant).keyed(header.tokens))
        offsets = slot_file.check_pieces(file, header)
        traits = header.traits if self._can_apply(header.traits) else Traits()
        contents = SlotContents(
            Scope(tenant, traits), header.tokens, tuple(header.marks), media=media
        )
        stores = self._model.backend.stores
        has_same_bits = self._tiers.identity.numerics(traits).hex() == header.numerics

        def finish(sequence: Sequence) -> Iterator[None]:
            self._loop.status.replace(tenant, slot, contents)
            yield

        def begin(done: Future[int]) -> None:
            needed = contents._replace(tokens=[]) if self._model.grouping else contents
            errand = Errand(slot, needed, finish, done, self._model.paging)
            if stores and offsets and has_same_bits:
                errand.sequence.source = Saved(file, offsets, stores)
            else:
                self._tiers.look_up(errand.sequence)
            self._loop.add(errand)

        return Restored(len(header.tokens), self._when_idle(slot, begin))

    def erase(self, tenant: str, slot: int) -> int:
        """From RAM and disk, as far back as no other conversation shares it. Gives its length."""
        erasures: list[Future[None]] = []

        def begin(done: Future[int]) -> None:
            contents = self._loop.status.contents.get((tenant, slot))
            self._loop.status.replace(tenant, slot, None)
            if contents and contents.shared:
                self._tiers.pool.erase(contents.tokens, contents.scope)
                if self._tiers.disk:
                    erasures.append(self._tiers.disk.erase(contents.tokens, contents.scope))
            done.set_result(len(contents.tokens) if contents else 0)

        count = self._when_idle(slot, begin)
        for erasure in erasures:
            erasure.result()
        return count

    def read_header(self, file: BufferedIOBase) -> Header:
        """Raises SlotFileError unless the file's tokens mean the same to this model."""
        header, size = slot_file.read_header(file), len(self._model.tokenizer)
        if header.vocabulary != self._tiers.identity.vocabulary.hex():
            raise SlotFileError(f"was saved with {header.model!r}, whose vocabulary is another")
        if not all(0 <= token < size for token in header.tokens):
            raise SlotFileError("is damaged")
        return header

    def _can_apply(self, traits: Traits) -> bool:
        source = self._model.wiring.source
        has_adapters = all(0 <= use.adapter < len(source.adapters) for use in traits.adapters)
        return has_adapters and len(traits.steering) % (4 * source.width) == 0

    def _when_idle(self, slot: int, begin: Callable[[Future[int]], None]) -> int:
        done: Future[int] = Future()
        wait = partial(self._loop.when_idle, slot, partial(begin, done))
        self._mailbox.send(wait, done.set_exception)
        return done.result()
