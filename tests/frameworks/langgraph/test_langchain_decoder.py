import asyncio
import time

import pytest
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from agent_events import EventBus, tap, wrap
from agent_events.events import Custom, Interrupt
from agent_events.storage import Store
from agent_events.testing import Script, check_turns
from examples.replayed_model import ANSWERING, ASKING
from tests.frameworks.support import (
    ASKED,
    chat_openai,
    graph_agent,
    messages,
    model_url,
    read,
    seen_by_client,
)


def graph(*edges, checkpointer=None, **nodes):
    builder = StateGraph(MessagesState)
    for name, node in nodes.items():
        builder.add_node(name, node)
    for edge in edges:
        builder.add_edge(*edge)
    return builder.compile(checkpointer=checkpointer)


def asks(model):
    async def node(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    return node


@pytest.mark.parametrize("method", ["stream", "invoke"])
def test_a_bare_model(method):
    model = GenericFakeChatModel(messages=iter(["It is wet."]))
    (final,) = check_turns(wrap(getattr(model, method)("?")))
    assert (final.text, final.finish_reason) == ("It is wet.", "stop")


def test_a_bare_models_arguments_are_not_repaired():
    script = Script().call("f", '{"a":  1}').call("g", '{"b": "cu').finish("length")
    (final,) = check_turns(wrap(chat_openai(model_url(script)).stream("?")))
    assert [(call.arguments, call.status) for call in final.calls] == [
        ('{"a":  1}', "complete"),
        ('{"b": "cu', "incomplete"),
    ]


def test_anthropics_blocks_keep_their_signature_and_their_usage_adds_up():
    def chunk(*content, usage=None, **about):
        counts = usage and {"input_tokens": usage[0], "output_tokens": usage[1], "total_tokens": sum(usage)}
        about["model_provider"] = "anthropic"
        return AIMessageChunk(list(content), id="lc_run--1", response_metadata=about, usage_metadata=counts)

    chunks = [
        chunk(usage=(7, 1)),
        chunk({"type": "thinking", "thinking": "Hm.", "index": 0}),
        chunk({"type": "thinking", "signature": "sealed", "index": 0}),
        chunk({"type": "text", "text": "Wet.", "index": 1}),
        chunk(usage=(0, 4), stop_reason="max_tokens"),
    ]
    (final,) = check_turns(wrap(chunks))
    thought, text = final.parts
    assert (thought.text, thought.signature.value, thought.signature.issuer) == ("Hm.", "sealed", "anthropic")
    assert (text.text, final.finish_reason) == ("Wet.", "length")
    assert (final.usage.input_tokens, final.usage.output_tokens) == (7, 5)


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("subgraphs", [False, True])
@pytest.mark.parametrize("mode", ["updates", "values", "messages", ["values", "updates", "messages"]])
async def test_a_subgraph_gives_its_turns_once_and_none_of_the_history(mode, subgraphs, version):
    agent = graph_agent(model_url(ASKING, ANSWERING), streaming=True)
    history = [HumanMessage("Hello"), AIMessage("Hello there."), HumanMessage("And the weather?")]
    stream = graph((START, "inner"), inner=agent).astream(
        {"messages": history}, stream_mode=mode, subgraphs=subgraphs, version=version
    )
    asking, result, answer = messages(await read(stream))
    assert (asking.text, result.call_id, answer.finish_reason) == (
        "Let me check the weather.",
        "call_1",
        "stop",
    )
    assert {asking.author, result.author, answer.author} == {"forecaster"}


@pytest.mark.parametrize("method", ["astream", "astream_events"])
async def test_parallel_nodes_keep_their_turns_and_their_times_apart(method):
    def late():
        time.sleep(0.5)
        now[0] = 2
        return ANSWERING

    def soon():
        time.sleep(0.1)
        now[0] = 1
        return Script().text(*"abcdefgh")

    now = [0]
    fast, slow = (asks(chat_openai(model_url(script))) for script in (soon, late))
    both = graph((START, "fast"), (START, "slow"), fast=fast, slow=slow)
    finals = messages(await read(getattr(both, method)(ASKED, stream_mode="messages"), clock=lambda: now[0]))
    assert {final.author: (final.text[:8], final.timing.time_to_first_text) for final in finals} == {
        "fast": ("abcdefgh", 1),
        "slow": ("It is 4 ", 2),
    }


async def test_parallel_requests_in_one_node_stay_apart():
    async def node(state):
        models = (chat_openai(model_url(Script().text(*letter * 20))) for letter in "ab")
        return {"messages": await asyncio.gather(*(model.ainvoke("?") for model in models))}

    finals = messages(await read(graph((START, "node"), node=node).astream(ASKED, stream_mode="messages")))
    assert sorted((final.text, final.finish_reason) for final in finals) == [
        ("a" * 20, "stop"),
        ("b" * 20, "stop"),
    ]


async def test_a_run_that_recovers_by_a_retry_has_succeeded():
    model = chat_openai(model_url(Script().text("It ").fail(), ANSWERING)).with_retry(
        wait_exponential_jitter=False
    )
    events = await read(graph((START, "node"), node=asks(model)).astream(ASKED, stream_mode="messages"))
    assert [final.finish_reason for final in messages(events)] == ["error", "stop"]
    assert seen_by_client(events)["ending"]["type"] == "RUN_FINISHED"


@pytest.mark.parametrize("method", ["astream", "astream_events"])
async def test_arguments_that_a_tool_refuses_give_an_error_result(method):
    agent = graph_agent(model_url(Script().call("get_weather", '{"town": 1}'), ANSWERING))
    how = {"stream_mode": "messages"} if method == "astream" else {}
    _, result, _ = messages(await read(getattr(agent, method)(ASKED, **how)))
    assert (result.call_id, result.is_error) == ("call_1", True)


async def test_an_interrupt_and_its_resumption_are_two_runs_of_a_session(tmp_path):
    def get_weather(city: str):
        """Tells the weather."""
        get_stream_writer()({"looking at": city})
        return interrupt("May I?")

    agent = graph_agent(model_url(ASKING, ANSWERING), get_weather)
    agent.checkpointer = InMemorySaver()
    how = {"config": {"configurable": {"thread_id": "s"}}, "stream_mode": ["messages", "updates", "custom"]}
    async with Store(str(tmp_path / "sessions.db")) as store:
        bus, events = EventBus(store), []
        bus.subscribe(lambda _, event: events.append(event))
        for given in (ASKED, Command(resume="Yes.")):
            async for _ in tap(agent.astream(given, **how), bus=bus, session="s", used_call_ids=["call_1"]):
                pass
    asking, result, _ = messages(events)
    assert (result.call_id, result.output) == (asking.calls[0].call_id, "Yes.")
    assert result.call_id != "call_1"
    assert [event.message for event in events if isinstance(event, Interrupt)] == ["May I?"]
    assert next(event.value for event in events if isinstance(event, Custom)) == {"looking at": "Oslo"}
    assert [event.outcome for event in events if event.type == "run_end"] == ["input_required", "completed"]
