import pytest

from tests.storage.tools import say


async def test_values_are_kept_by_owner_and_space_and_outlive_threads(store, bus):
    for owner in ("ann", "", None):
        await store.write_values("app", {"kept": [owner, "\0"], "changed": 1, "dropped": 1}, owner=owner)
        await store.write_values("app", {"changed": None}, ["dropped", "unknown"], owner=owner)
    await say(bus, "t", owner="ann")
    await store.delete("t")
    for owner in ("ann", "", None):
        assert await store.read_values("app", owner=owner) == {"kept": [owner, "\0"], "changed": None}
        assert await store.read_values("other", owner=owner) == {}


async def test_a_key_that_cannot_be_stored_exactly_fails_the_whole_write(store):
    with pytest.raises(ValueError, match="key must be"):
        await store.write_values("app", {"a": 1, "b" * 256: 2})
    assert await store.read_values("app") == {}
