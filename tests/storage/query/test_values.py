import pytest

from agent_events import Store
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


async def test_an_export_of_all_or_of_an_owner_has_the_values_and_erasure_leaves_none(store, bus, tmp_path):
    for owner in ("ann", "bob", None):
        await store.write_values("app", {"tone": f"{owner}'s", "unit": "°C"}, owner=owner)
    await say(bus, "t", owner="ann")

    async def exported(*session, **bounds):
        return [line async for line in store.export(*session, **bounds)]

    async with Store(tmp_path / "other.db") as other:
        await other.write_values("app", {"unit": "°F"}, owner="bob")
        assert await other.import_(await exported()) == 1
        assert await other.read_values("app", owner="bob") == {"tone": "bob's", "unit": "°F"}
        assert await other.read_values("app") == {"tone": "None's", "unit": "°C"}
    hers = b"".join(await exported(owner="ann"))
    assert b"ann's" in hers and b"bob's" not in hers and b"None's" not in hers
    assert b"tone" not in b"".join(await exported("t") + await exported(org="north"))
    await store.erase("ann")
    assert b"ann" not in b"".join(await exported())
