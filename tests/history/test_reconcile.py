"""What the real AG-UI client sends back is told from what its user edited."""

import asyncio

import pytest

from agent_events import ConflictError, EventBus, encode
from agent_events.events import Answer, InputMessage, Interrupt, ToolResult, is_input
from agent_events.parts import Text
from agent_events.storage import Store
from agent_events.translators.history import read_request
from tests.support.corpus import each_sample
from tests.support.node import OLD_AG_UI_CLIENT, ag_ui_client
from tests.support.threads import run_input, user
from tests.support.turns import call, chunk

ASKS = [call('{"n": 1}', "f", "a"), chunk("tool_calls")]


@pytest.fixture
async def bus(tmp_path):
    async with Store(tmp_path / "x.db") as store:
        yield EventBus(store)


async def posted(bus, messages, agent):
    """The events of the run that these messages start."""
    run = bus.run("t", read_request(run_input(*messages), "ag-ui").messages, history="client")
    events = run.subscribe()
    await run.start(agent)
    return [event async for event in events]


async def held_after(bus, agent, client="@ag-ui/client", version="1.0"):
    question = user("Go.")
    output = encode(await posted(bus, [question], agent), "ag-ui", protocol_version=version)
    return ag_ui_client(output, messages=[question], client=client)["messages"]


async def opening_of(bus, messages):
    """How many stored messages stood, None for all, and the roles of the new ones."""
    start, *rest = await posted(bus, messages, lambda run: asyncio.sleep(0))
    return start.kept_messages, [event.role for event in rest if is_input(event) and hasattr(event, "role")]


@each_sample()
@pytest.mark.parametrize(("client", "version"), [("@ag-ui/client", "1.0"), (OLD_AG_UI_CLIENT, None)])
async def test_an_unedited_history_is_not_stored_again(bus, sample, client, version):
    held = await held_after(bus, lambda run: run.turn([sample.data], **sample.options), client, version)
    assert await opening_of(bus, [*held, user("And?")]) == (None, ["user"])


async def test_parallel_turns_and_a_late_result_are_no_edit(bus):
    async def slow():
        yield chunk(content="Began first.")
        await asyncio.sleep(0.05)
        for frame in ASKS:
            yield frame

    async def agent(run):
        await asyncio.gather(run.turn(slow()), run.turn([chunk("stop", content="Ended first.")]))
        await run.turn([chunk("stop", content="Meanwhile.")])
        await run.publish(ToolResult(call_id="a", output={"left": 6}))

    assert await opening_of(bus, [*await held_after(bus, agent), user("And?")]) == (None, ["user"])


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda held: held[1]["toolCalls"][0]["function"].update(arguments='{"n":1}'), (None, [])),
        (
            lambda held: held[1]["toolCalls"][0]["function"].update(arguments='{"n":2}'),
            (1, ["assistant", "tool"]),
        ),
        (lambda held: held[2].update(content="Redacted."), (2, ["tool"])),
        (lambda held: held.pop(), (2, [])),
        (lambda held: held.insert(1, user("Wait.")), (1, ["user", "assistant", "tool"])),
    ],
)
async def test_an_edit_starts_a_branch_where_it_is(bus, edit, expected):
    async def agent(run):
        await run.call_tool((await run.turn(ASKS)).calls[0], lambda n: "Secret.")

    held = await held_after(bus, agent)
    edit(held)
    assert await opening_of(bus, held) == expected


async def test_an_interrupt_closes_when_the_user_moves_on(bus):
    async with bus.run("t", "Send it.") as run:
        await run.publish(Interrupt(interrupt_id="i", reason="approval"))
    async with bus.run("t", "Never mind.") as run:
        assert [answer.cancelled for _, answer in run.answers] == [True]
    with pytest.raises(ConflictError, match="was cancelled"):
        await bus.run("t", Answer(interrupt_id="i", payload=True)).__aenter__()


async def test_an_id_cannot_come_again_with_other_words(bus):
    first, second = (InputMessage(message_id="m", parts=[Text(text=text)]) for text in "ab")
    async with bus.run("t", first):
        pass
    with pytest.raises(ConflictError, match="another message"):
        await bus.run("t", second).__aenter__()
