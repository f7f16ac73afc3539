"""What a graph's stream becomes, in each stream mode."""

import json

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ModelFallbackMiddleware, PIIMiddleware
from langchain_core.messages import AIMessage, AIMessageChunk
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from agent_events import EventBus, encode, tap, wrap
from agent_events.events import Interrupt, LlmResponse, SubagentEnd, SubagentStart, ToolResult
from agent_events.storage import Store
from agent_events.testing import Script, check_turns
from examples.replayed_model import ANSWERING, ASKING, get_weather
from tests.frameworks.langgraph.graphs import from_langchain_1_7
from tests.frameworks.support import ASKED, chat_openai, messages, model_url, read, seen_by_client

AT_SIX = Script("chatcmpl-six").text("At ", "six.").usage(5, 2)
THREAD = {"configurable": {"thread_id": "t"}}
WITH_DELTAS = ["messages", "messages+updates", "messages+values", "astream_events"]
MODES = [*WITH_DELTAS, "updates", "values"]


def stream(graph, mode, given=ASKED, **how):
    if mode == "astream_events":
        return graph.astream_events(given, THREAD)
    return graph.astream(given, THREAD, stream_mode=mode.split("+") if "+" in mode else mode, **how)


def line(*nodes, state=MessagesState, **options):
    return StateGraph(state).add_sequence(nodes).add_edge(START, nodes[0].__name__).compile(**options)


def model(*scripts):
    return chat_openai(model_url(*scripts), streaming=True, stream_usage=True)


async def answer(state):
    return {"messages": [await model(AT_SIX).ainvoke(state["messages"])]}


async def run_of(events, bus=None):
    run = (bus or EventBus()).run("s", [] if bus else "Hello")
    published = run.subscribe()
    async with run:
        await run.turn(events)
    return [event async for event in published]


def of(kind, events):
    return [event for event in events if isinstance(event, kind) and not getattr(event, "partial", False)]


def body(events, target):
    return json.loads(b"".join(encode(events, target, stream=False)))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "config",
    [
        {"tags": ["nostream"]},
        {"metadata": {"emit-messages": False}},
        {"metadata": {"copilotkit:emit-messages": False}},
    ],
    ids=str,
)
async def test_a_hidden_model_reaches_no_client_and_is_counted(mode, config):
    async def notes(state):
        await model(Script().text("PRIVATE ", "NOTES").usage(7, 1)).with_config(config).ainvoke("?")

    events = await read(stream(line(notes, answer), mode))
    assert [message["content"] for message in seen_by_client(events)["messages"]] == ["At six."]
    assert body(events, "openai-chat")["choices"][0]["message"]["content"] == "At six."
    is_in_the_stream = mode == "astream_events" or ("messages" in mode and "metadata" in config)
    assert [turn.usage.input_tokens for turn in messages(events) if turn.private] == [7] * is_in_the_stream


@pytest.mark.parametrize("mode", WITH_DELTAS)
async def test_a_hidden_message_stays_hidden_in_the_state_but_not_what_a_node_makes_of_it(mode):
    async def draft(state):
        hidden = model(Script().text("PRIVATE"), AT_SIX).with_config(metadata={"emit-messages": False})
        return {"messages": [await hidden.ainvoke("?"), AIMessage((await hidden.ainvoke("?")).text)]}

    seen = seen_by_client(await read(stream(line(draft), mode)))
    assert [message["content"] for message in seen["messages"]] == ["At six."]


@pytest.mark.parametrize("mode", WITH_DELTAS)
@pytest.mark.parametrize(("setting", "is_shown"), [(False, False), ("other", False), (["get_weather"], True)])
async def test_hidden_calls_and_their_results(mode, setting, is_shown):
    agent = create_agent(model(ASKING, ANSWERING), [get_weather])
    events = await read(stream(agent.with_config(metadata={"emit-tool-calls": setting}), mode))
    seen = str(seen_by_client(events)["messages"])
    assert ("get_weather" in seen, "rain in Oslo" in seen, "Let me check" in seen) == (
        is_shown,
        is_shown,
        True,
    )


@pytest.mark.parametrize("mode", MODES)
async def test_an_answer_that_a_node_wraps_anew_shows_once(mode):
    async def rewrap(state):
        return {"messages": [AIMessage((await model(AT_SIX).ainvoke("?")).content, name="harbour")]}

    async def sign_off(state):
        return {"messages": [AIMessage("Bye.")]}

    assert [turn.text for turn in messages(await read(stream(line(rewrap, sign_off), mode)))] == [
        "At six.",
        "Bye.",
    ]


class Route(BaseModel):
    to: str


async def route(state):
    router = model(Script().call("Route", '{"to":').arguments('"tides"}'))
    await router.with_structured_output(Route, method="function_calling").ainvoke(state["messages"])


@pytest.mark.parametrize("mode", WITH_DELTAS)
@pytest.mark.parametrize("nodes", [(route, answer), (answer, route)], ids=["first", "last"])
async def test_a_routers_call_waits_for_nobody(mode, nodes):
    events = await run_of(stream(line(*nodes), mode))
    assert (events[-1].outcome, body(events, "anthropic")["stop_reason"]) == ("completed", "end_turn")
    assert seen_by_client(events)["ending"]["outcome"] == {"type": "success"}


@pytest.mark.parametrize("mode", MODES)
async def test_a_call_that_a_graph_ends_with_waits_for_the_client(mode):
    async def ask(state):
        return {"messages": [await model(ASKING).ainvoke("?")]}

    assert (await run_of(stream(line(ask), mode)))[-1].pending_call_ids == ("call_1",)


@pytest.mark.parametrize("mode", WITH_DELTAS)
async def test_a_failed_try_is_no_part_of_its_fallbacks_answer(mode):
    first = model(Script().text("High water ", "is prob").fail())
    events = await run_of(
        stream(create_agent(first, [], middleware=[ModelFallbackMiddleware(model(AT_SIX))]), mode)
    )
    assert events[-1].outcome == "completed"
    assert body(events, "openai-chat")["choices"][0]["message"]["content"] == "At six."


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("style", ["batched", pytest.param("per_call", marks=from_langchain_1_7)])
async def test_an_approval_pauses_and_its_resumption_repeats_nothing(mode, style, tmp_path):
    def look(city: str) -> str:
        """Looks outside."""
        return "Clouds"

    both = ASKING.call("look", '{"city": "Oslo"}')
    review = HumanInTheLoopMiddleware(
        {"get_weather": True}, **{"interrupt_mode": style} if style == "per_call" else {}
    )
    agent = create_agent(
        model(both, AT_SIX), [get_weather, look], middleware=[review], checkpointer=InMemorySaver()
    )
    decision = {"decisions": [{"type": "approve"}]} if style == "batched" else {"type": "approve"}
    async with Store(str(tmp_path / "sessions.db")) as store:
        first = await run_of(stream(agent, mode), EventBus(store))
        second = await run_of(stream(agent, mode, Command(resume=decision)), EventBus(store))
    (asked,) = of(Interrupt, first)
    assert (first[-1].outcome, first[-1].pending_call_ids) == ("input_required", ())
    assert (asked.reason, asked.call_id, "get_weather" in asked.message) == ("tool_call", "call_1", True)
    assert [turn.text for turn in of(LlmResponse, second)] == ["At six."]
    assert sorted(result.call_id for result in of(ToolResult, first + second)) == ["call_1", "call_2"]
    assert (of(Interrupt, second), second[-1].outcome) == ([], "completed")


@pytest.mark.parametrize("mode", MODES)
async def test_an_interrupt_before_any_message_has_its_payload_and_schema(mode):
    def confirm(state):
        interrupt({"action": "refund", "amount": 42}, response_schema={"type": "boolean"})

    events = await run_of(stream(line(confirm, checkpointer=InMemorySaver()), mode))
    (asked,) = of(Interrupt, events)
    assert (asked.payload, asked.message) == (
        {"action": "refund", "amount": 42},
        "action: refund, amount: 42",
    )
    assert (asked.response_schema, events[-1].outcome) == ({"type": "boolean"}, "input_required")


def test_a_tapped_sync_graph_pauses_in_messages_mode():
    agent = create_agent(
        model(ASKING), [get_weather], checkpointer=InMemorySaver(), interrupt_before=["tools"]
    )
    bus, events = EventBus(), []
    bus.subscribe(lambda _, event: events.append(event))
    list(tap(agent.stream(ASKED, THREAD, stream_mode="messages"), bus=bus))
    assert [asked.call_id for asked in of(Interrupt, events)] == ["call_1"]
    assert (events[-1].outcome, events[-1].pending_call_ids) == ("input_required", ())


@pytest.mark.parametrize("mode", MODES)
async def test_a_graph_that_only_changes_state_completes(mode):
    class Counter(BaseModel):
        count: int

    def add(state):
        return {"count": state.count + 1}

    graph = line(add, state=Counter)
    assert (await run_of(stream(graph, mode, {"count": 1})))[-1].outcome == "completed"
    events = [event async for event in wrap(stream(graph, mode, {"count": 1}))]
    assert seen_by_client(events)["ending"]["type"] == "RUN_FINISHED"


def test_a_stream_of_only_custom_text_is_text():
    def write(state):
        get_stream_writer()("At six.")

    assert check_turns(wrap(line(write).stream(ASKED, stream_mode="custom")))[0].text == "At six."


def test_chunks_that_were_given_no_id_are_one_turn():
    chunks = [AIMessageChunk("At "), AIMessageChunk("six."), AIMessageChunk("", chunk_position="last")]
    assert [(final.text, final.finish_reason) for final in check_turns(wrap(chunks * 2))] == [
        ("At six.", "stop")
    ] * 2
    assert [(final.text, final.error.code) for final in check_turns(wrap(chunks[:2]))] == [
        ("At six.", "truncated")
    ]


@pytest.mark.parametrize("mode", MODES)
async def test_an_agent_in_a_tool_is_a_subagent_under_its_call(mode):
    researcher = create_agent(model(ASKING, ANSWERING), [get_weather], name="researcher")

    async def research() -> str:
        """Asks the researcher."""
        return (await researcher.ainvoke(ASKED))["messages"][-1].text

    agent = create_agent(model(Script().call("research", "{}").usage(1, 1), AT_SIX), [research])
    events = await run_of(stream(agent, mode, subgraphs=True))
    (start,), (end,) = of(SubagentStart, events), of(SubagentEnd, events)
    assert (start.call_id, end.subagent_id, end.error) == ("call_1", start.subagent_id, None)
    owners = [(each.role, each.subagent_id) for each in messages(events)]
    inner = [(role, start.subagent_id) for role in ("assistant", "tool", "assistant")]
    assert owners == [("assistant", None), *inner, ("tool", None), ("assistant", None)]
    assert sum(usage["inputTokens"] for usage in seen_by_client(events)["ending"]["usage"]) == 1 + 20 + 45 + 5


@pytest.mark.parametrize("mode", ["messages+updates", "values", "astream_events"])
async def test_a_structured_response_is_the_result(mode):
    agent = create_agent(model(Script().call("Route", '{"to": "tides"}')), [], response_format=Route)
    assert seen_by_client(await read(stream(agent, mode)))["ending"]["result"] == {"to": "tides"}


@pytest.mark.parametrize("mode", MODES)
async def test_an_exception_in_a_node_is_the_agents_failure(mode):
    def broken(state):
        raise KeyError("classified")

    for nodes in ([broken], [answer, broken]):
        assert (await run_of(stream(line(*nodes), mode)))[-1].error.code == "agent_error"


@pytest.mark.parametrize("mode", [each for each in MODES if each != "messages"])
async def test_answers_that_are_dicts_or_pairs_show_once_each(mode):
    def greet(state):
        return {"messages": [{"role": "assistant", "content": "Hello."}]}

    def again(state):
        return {"messages": [("ai", "Hello.")]}

    graph = StateGraph(MessagesState).add_node("inner", line(greet, again)).add_edge(START, "inner").compile()
    for each in (line(greet, again), graph):
        assert [turn.text for turn in messages(await read(stream(each, mode)))] == ["Hello."] * 2


@from_langchain_1_7
@pytest.mark.parametrize("mode", MODES)
async def test_an_answer_that_a_middleware_masks_is_shown_masked(mode):
    said = model(Script().text("Write to kim@", "example.org"))
    agent = create_agent(said, middleware=[PIIMiddleware("email", apply_to_output=True)])
    seen = seen_by_client(await read(stream(agent, mode)))
    assert [message["content"] for message in seen["messages"]] == ["Write to [REDACTED_EMAIL]"]
