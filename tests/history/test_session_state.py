"""State, interrupts and checkpoints follow the branch, the same live and after a restart."""

import copy

import jsonpatch
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_events import EventBus, Store
from agent_events.core.patches import patched
from agent_events.events import Checkpoint, InputMessage, Interrupt, StatePatch, StateSnapshot
from agent_events.parts import Text
from tests.storage.tools import collect, final, say


def user(message_id, text=None):
    return InputMessage(message_id=message_id, parts=[Text(text=text or message_id)])


@pytest.fixture(params=["cached", "reloaded"])
async def bus(request, tmp_path):
    async with Store(tmp_path / "s.db", **{"cache_bytes": 1} if request.param == "reloaded" else {}) as store:
        yield EventBus(store)


async def two_runs(bus):
    for number in (1, 2):
        work = StateSnapshot(state={"n": number}), final(f"a{number}", message_id=f"a{number}")
        await say(
            bus,
            "s",
            *work,
            Checkpoint(value=number),
            Interrupt(interrupt_id=f"i{number}", reason="r"),
            input=user(f"u{number}"),
        )


@pytest.mark.parametrize("history", ["client", "server"])
@pytest.mark.parametrize(
    ("sent", "texts", "state", "checkpoint", "cancelled"),
    [
        ([user("u1", "edited")], ["edited"], None, None, []),
        (
            [user("u1"), final("a1", message_id="a1"), user("u2", "edited")],
            ["u1", "a1", "edited"],
            {"n": 1},
            1,
            ["i1"],
        ),
        ([user("u1"), final("a1", message_id="a1"), user("u2")], ["u1", "a1", "u2"], {"n": 1}, 1, []),
    ],
    ids=["edit of the first", "edit", "regenerate"],
)
async def test_a_cut_takes_back_what_its_runs_did(bus, history, sent, texts, state, checkpoint, cancelled):
    await two_runs(bus)
    async with bus.run("s", sent, history=history, state={"n": 2}) as run:
        assert ([message.text for message in run.history], run.state) == (texts, state)
        assert (run.checkpoint and run.checkpoint.value, run.open_interrupts) == (checkpoint, [])
        assert [answer.interrupt_id for _, answer in run.answers if answer.cancelled] == cancelled
        assert (run.is_client_behind, run.has_branched) == (True, True)


async def test_a_checkpoint_knows_what_came_after_it(bus):
    await two_runs(bus)
    async with bus.run("s", "next") as run:
        assert [message.text for message in run.history[run.checkpoint.messages :]] == ["next"]
        assert ([each.value for each in run.checkpoints], run.has_branched) == ([1, 2], False)


async def test_a_patch_on_what_the_agent_set_alone_reaches_everyone(bus):
    async with bus.run("s", "Hi", state={"user": "ann"}) as run:
        run.state.setdefault("todos", [])
        for todo in ("milk", "tea"):
            await run.publish(StatePatch(patch=[{"op": "add", "path": "/todos/-", "value": todo}]))
    changes = [event.type for event in await collect(bus.store.replay("s")) if event.type.startswith("state")]
    assert changes == ["state_snapshot", "state_snapshot", "state_patch"]
    async with bus.run("s", "Again") as run:
        assert run.state == {"user": "ann", "todos": ["milk", "tea"]}


async def test_changing_its_state_or_history_in_place_changes_no_later_run(bus):
    async with bus.run("s", "Hi", state={"rows": []}) as run:
        await run.publish(StatePatch(patch=[{"op": "add", "path": "/rows/-", "value": {"n": 1}}]))
        run.state["rows"][0]["n"] = 2
        run.history.clear()
    async with bus.run("s", "Again") as run:
        assert (run.state, len(run.history)) == ({"rows": [{"n": 1}]}, 2)


pointers = st.lists(st.sampled_from(["a", "b", "0", "1", "-", "~1"]), min_size=1, max_size=3).map(
    lambda keys: "/" + "/".join(keys)
)
operations = st.fixed_dictionaries(
    {
        "op": st.sampled_from(["add", "remove", "replace", "move", "copy"]),
        "path": pointers,
        "from": pointers,
        "value": st.sampled_from([1, [[]], {"a": {}}]),
    }
)


@given(st.lists(operations, min_size=10, max_size=20))
def test_a_patch_gives_what_the_library_gives_and_leaves_the_original_alone(patch):
    state = {"a": [{"a": 1, "/": []}, [2, 3]], "b": {"0": {"b": 1}, "a": [4]}}
    for operation in patch:
        before, untouched = state, copy.deepcopy(state)
        try:
            expected = jsonpatch.apply_patch(state, [copy.deepcopy(operation)])
        except (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException, LookupError, TypeError):
            with pytest.raises(ValueError, match="does not fit"):
                patched(state, [operation])
        else:
            state = patched(state, [operation])
            assert state == expected
        assert before == untouched


def test_a_patch_copies_nothing_beside_its_path():
    state = {"rows": [{"n": 1}], "other": {}}
    changed = patched(state, [{"op": "add", "path": "/rows/-", "value": 2}])
    assert changed["other"] is state["other"]
    assert changed["rows"][0] is state["rows"][0]
