"""Stored responses, between two processes of a model."""

import os
import resource

import pytest

from stretto.api.responses import store as storing
from stretto.api.responses.store import ResponseStore, Stored
from stretto.router import shelf

IMAGE = "x" * 2**20


def filled(*ids):
    store = ResponseStore()
    for id_ in ids:
        store.add("key", Stored([IMAGE[:-1] + "x", id_], {"id": id_}))
    return store


def handed_over(place):
    place.review()
    shelf.take(place.descriptor, store := ResponseStore())
    return store


def test_an_image_is_still_kept_once_and_the_longest_unused_still_goes_first(monkeypatch):
    before, place = filled("a", "b", "c"), shelf.Shelf()
    before.get("key", "a")
    shelf.put(place.descriptor, before)
    assert os.fstat(place.descriptor).st_size < 1.1 * len(IMAGE)
    after = handed_over(place)
    assert place.keys == {("key", id_) for id_ in "abc"}

    monkeypatch.setattr(storing, "MOST_RESPONSES", 3)
    after.add("key", Stored([], {"id": "d"}))
    assert [id_ for id_ in "abcd" if after.get("key", id_)] == ["a", "c", "d"]
    assert after.get("key", "a") == before.get("key", "a")


@pytest.mark.parametrize("size", [0, 1, 20, 100, 2**19, 2**20 + 100])
def test_what_a_killed_process_has_half_written_is_ignored(size):
    place = shelf.Shelf()
    shelf.put(place.descriptor, filled("a", "b"))
    os.ftruncate(place.descriptor, size)
    assert not handed_over(place).entries()


def test_a_full_disk_gets_a_warning(caplog):
    place, limits = shelf.Shelf(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**19, limits[1]))
    try:
        shelf.put(place.descriptor, filled("a"))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not handed_over(place).entries() and not place.keys
    assert "TMPDIR" in caplog.text
