"""The values that an agent keeps beyond a thread."""

from agent_events import EventBus
from agent_events.storage import Store
from agent_events.transforms import Redact


async def test_values_are_their_owners_unless_they_are_common(tmp_path):
    async with Store(tmp_path / "sessions.db") as store, EventBus(store) as bus:
        async with bus.run("one", "Hi", owner="ann") as run:
            await run.values("prefs").write({"size": "M", "colour": "red"})
            await run.values("prefs").write({}, dropped=["colour"])
            await run.values("stock", is_common=True).write({"hats": 3})
        for owner, prefs in (("ann", {"size": "M"}), ("bob", {}), (None, {})):
            async with bus.run("two", "Hi", owner=owner) as run:
                assert await run.values("prefs").read() == prefs
                assert await run.values("stock", is_common=True).read() == {"hats": 3}


async def test_values_pass_the_filters_unless_they_are_binary(tmp_path):
    async with (
        Store(tmp_path / "sessions.db") as store,
        EventBus(store, filters=[Redact("4111")]) as bus,
        bus.run("one", "Hi") as run,
    ):
        await run.values("prefs").write({"card": ["No. 4111"]})
        await run.values("prefs").write({"photo": "AB4111"}, is_binary=True)
        kept = await run.values("prefs").read()
    assert ("4111" in str(kept["card"]), "No." in kept["card"][0], kept["photo"]) == (False, True, "AB4111")
