"""Images in the engine: their places, the caches, slots, speculation and other users."""

import io
import queue
import threading
from dataclasses import replace

import numpy as np
import pytest
from support import heads, vision
from support.engines import ask, random_tokens, running

from stretto.cache.slot_file import SlotFileError
from stretto.core.batch import Span
from stretto.core.draft_syntax import draft_settings, read_types
from stretto.core.errors import ModelError, RequestError
from stretto.core.media import Run, Tile
from stretto.engine.media import Media
from stretto.engine.messages import Finished, Request, Token

FAMILIES = ["smolvlm", "qwen35", "gemma3"]  # dense, hybrid and windowed
OPENING, QUESTION = random_tokens(20), random_tokens(10, 1)


def seeing(name, folder=None, **settings):
    return running(vision.language(name), folder, projector=str(vision.projector(name)), **settings)


def tile(name, seed=0):
    shape = vision.cases(name)["square"]["tiles"][0].values.shape
    return Tile(np.random.default_rng(seed).integers(0, 256, shape, np.uint8))


def about(service, name, seeds, question=QUESTION):
    """A prompt with a picture for each seed."""
    prompt, media = OPENING.copy(), []
    for picture in (tile(name, seed) for seed in seeds):
        rows = service.model.encoder.rows(picture)
        side = round(rows**0.5) if name == "qwen35" else 0
        media.append((len(prompt), Run(picture, rows, 0, side, 0, side, name == "gemma3")))
        prompt += [0] * rows + [7]
    return {"prompt": prompt + question, "media": tuple(media)}


def encoded(service):
    return service.engine.status.totals.encoded_tiles


def test_places_of_a_video_and_of_what_follows_it():
    a, b = (Tile(np.full((2, 1, 1, 3), n, np.uint8)) for n in range(2))
    media = Media(((1, Run(a, 4, 0, 2, 0, 0)), (5, Run(b, 4, 0, 2, 3, 4))), "")
    media.encoded = {a: np.zeros((4, 1), "f"), b: np.ones((4, 1), "f")}
    tokens = media.keyed([9] * 12)
    grids = [[1 + t, 1 + row, 1 + column] for t in (0, 3) for row in (0, 1) for column in (0, 1)]
    expected = [[0] * 3, *grids, [5] * 3, [6] * 3]
    for start in range(9):
        given = media.filled(Span(tokens[start:11], start, (), 0)).given
        assert given.places.tolist() == expected[start:]
        assert given.values.ravel().tolist() == [0, 0, 0, 0, 1, 1, 1, 1][max(start - 1, 0) :]
    assert media.filled(Span([9], 11, (), 0)).lag == 11 - 7


@pytest.mark.parametrize("name", FAMILIES)
def test_another_question_encodes_nothing_and_reads_only_itself(name, tmp_path):
    other = random_tokens(9, 2)
    with seeing(name, tmp_path) as service:
        ask(service, **about(service, name, [1, 2]))
        second = ask(service, **about(service, name, [1, 2], other))
        assert encoded(service) == 2 and second.usage.prompt_tokens - second.cached <= 10
        cold = ask(service, **about(service, name, [1, 2], other), cache_prompt=False)
        assert encoded(service) == 4 and second.bits == cold.bits
    with seeing(name, tmp_path) as service:
        third = ask(service, **about(service, name, [1, 2], [3]))
        assert encoded(service) == 0 and third.usage.prompt_tokens - third.cached <= 2
        assert (
            third.bits == ask(service, **about(service, name, [1, 2], [3]), cache_prompt=False).bits
        )


@pytest.mark.parametrize("name", FAMILIES)
def test_pictures_share_encodings_by_content_and_tenant_and_never_state(name):
    with seeing(name, batch=7) as service, seeing(name) as fresh:
        first = ask(service, **about(service, name, [1, 2]))
        swapped = ask(service, **about(service, name, [2, 1]))
        assert encoded(service) == 2 and swapped.cached <= len(OPENING)
        assert first.bits != swapped.bits == ask(fresh, **about(service, name, [2, 1])).bits
        assert ask(service, **about(service, name, [1]), tenant="other").cached == 0
        assert encoded(service) == 3


@pytest.mark.parametrize("name", FAMILIES)
def test_a_slot_file_carries_its_pictures(name):
    with seeing(name) as service:
        ask(service, **about(service, name, [1, 2]), id_slot=0, max_tokens=1)
        count = service.engine.slots.save("", 0, file := io.BytesIO())
        turn = about(service, name, [1, 2], [*QUESTION, 5])
    for settings, computed, tiles in ({}, 0, 0), ({"cache_type_k": "q8_0"}, count, 2):
        with seeing(name, **settings) as service:
            restored = service.engine.slots.restore("", 1, io.BytesIO(file.getvalue()))
            answer = ask(service, **turn)
            assert (restored.computed, answer.cached, encoded(service)) == (computed, count, tiles)
            assert answer.bits == ask(service, **turn, cache_prompt=False).bits
    with running(vision.language(name)) as service, pytest.raises(SlotFileError, match="--mmproj"):
        service.engine.slots.restore("", 0, io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("types", ["suffix", "draft"])
def test_drafts_and_bans_follow_a_picture(name, types):
    draft = draft_settings(read_types(types), str(vision.language(name)) * (types == "draft"))
    options = {"max_tokens": 40, "banned_strings": ["e t"]}
    with seeing(name, draft=draft) as service:
        turn = about(service, name, [1])
        plain = ask(service, **turn, **options, speculative=False)
        _, fast = (ask(service, **turn, **options) for _ in range(2))
    assert fast.bits == plain.bits and fast.usage.drafted
    assert fast.usage.accepted or types == "draft"


@pytest.mark.parametrize("kind", ["mtp", "eagle3", "dflash"])
def test_a_head_drafts_after_a_picture(kind):
    """The heads' target has the width of the vision fixture, and M-RoPE."""
    name, projector = f"qwen35-{kind}", str(vision.projector("qwen35"))
    draft = draft_settings(read_types(kind), str(heads.head(name) or ""))
    with running(heads.target(name), projector=projector, draft=draft, batch=16) as service:
        turn = about(service, "qwen35", [1, 2]) | {"max_tokens": 20}
        fast = ask(service, **turn)
        plain = ask(service, **turn, speculative=False, cache_prompt=False)
    assert fast.bits == plain.bits and fast.usage.drafted > 20


def test_others_write_while_a_picture_is_encoded(monkeypatch):
    with seeing("smolvlm") as service:
        written, done = [], threading.Event()
        encode = service.model.encoder.encode

        def slowly(picture):
            while len(written) < 20:
                yield
            return (yield from encode(picture))

        monkeypatch.setattr(service.model.encoder, "encode", slowly)
        inbox = queue.SimpleQueue()
        service.engine.submit(Request(max_tokens=1, **about(service, "smolvlm", [1])), inbox.put)
        talk = Request([1, 2], max_tokens=30)
        talk = replace(talk, sampling=replace(talk.sampling, ignore_eos=True))
        service.engine.submit(talk, lambda e: written.append(e) if type(e) is Token else done.set())
        assert done.wait(60) and len(written) == 30
        assert [type(inbox.get(timeout=60)) for _ in range(2)] == [Token, Finished]


def test_a_failed_encoding_ends_only_its_request(monkeypatch):
    with seeing("smolvlm") as service:

        def broken(_):
            yield
            return np.full((1, 1), np.nan)

        with monkeypatch.context() as patch, pytest.raises(ModelError, match="not numbers"):
            patch.setattr(service.model.encoder, "encode", broken)
            ask(service, **about(service, "smolvlm", [1]))
        assert ask(service, **about(service, "smolvlm", [1])).usage.reply_tokens == 8


def test_runs_that_do_not_fit_are_refused():
    with seeing("smolvlm") as service:
        turn = about(service, "smolvlm", [1])
        ((start, run),) = turn["media"]
        for media in [(start + 20, run)], [(start, run._replace(first=1))], [(start, run)] * 2:
            with pytest.raises(RequestError, match="an image"):
                ask(service, turn["prompt"], media=tuple(media))
