"""What a page gets from a graph besides messages, and what the graph gets from the page."""

import base64
import json

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import dynamic_prompt, wrap_model_call
from langchain_core.callbacks import adispatch_custom_event, dispatch_custom_event
from langchain_core.messages import AIMessage
from langgraph.config import get_stream_writer
from langgraph.graph import MessagesState
from langgraph.types import interrupt

from agent_events.agents import LangGraphAgent
from agent_events.errors import UnsupportedAgent
from tests.frameworks.chat import COLOUR_TOOL
from tests.frameworks.langgraph.graphs import CHECKPOINTERS, line, says
from tests.frameworks.strict_model import call


class Letter(MessagesState):
    draft: str
    secret: str


def snapshots(reply):
    return [each["snapshot"] for each in reply.of_type("STATE_SNAPSHOT") if each["snapshot"]]


@pytest.mark.parametrize("name", ["manually_emit_state", "copilotkit_manually_emit_intermediate_state"])
async def test_a_node_shows_its_state_while_it_works(serve, name):
    def write(state):
        dispatch_custom_event(name, {"draft": "Dear", "secret": "classified"})
        return {"draft": "Dear neighbour"}

    async with serve(line(write, state=Letter), state=["draft"]) as thread:
        reply = await thread.say("Write")
    assert snapshots(reply) == [{"draft": "Dear"}, {"draft": "Dear neighbour"}]
    assert "classified" not in json.dumps(reply.events)


@pytest.mark.parametrize("returned_id", ["m1", None])
async def test_a_node_shows_a_message_and_a_call_while_it_works(serve, returned_id):
    async def search(state):
        await adispatch_custom_event("manually_emit_message", {"message_id": "m1", "message": "Searching"})
        await adispatch_custom_event(
            "copilotkit_manually_emit_tool_call", {"id": "c1", "name": "map", "args": {"zoom": 2}}
        )
        get_stream_writer()({"done": 1})
        return {"messages": [AIMessage("Searching", id=returned_id), AIMessage("Found")]}

    async with serve(line(search)) as thread:
        reply, shown = await thread.say("Look"), await thread.reload()
    assert reply.output == "Found"
    assert [each["content"] for each in shown if each["role"] == "assistant" and each.get("content")] == [
        "Searching",
        "Found",
    ]
    assert [made["function"] for each in shown for made in each.get("toolCalls", ())] == [
        {"name": "map", "arguments": '{"zoom":2}'}
    ]
    assert {"done": 1} in [each["value"] for each in reply.of_type("CUSTOM")]


async def test_a_page_is_told_which_arguments_predict_its_state(serve, llm):
    def write(text: str) -> str:
        """Writes the draft."""
        return "Written"

    rules = [{"state_key": "draft", "tool": "write", "tool_argument": "text"}]
    async with serve(create_agent(llm, [write]), config={"metadata": {"predict_state": rules}}) as thread:
        events = (await thread.say(call("write", text="Dear"))).events
    kinds = [each.get("name", each["type"]) for each in events]
    assert kinds.index("PredictState") < kinds.index("TOOL_CALL_START")
    assert events[kinds.index("PredictState")]["value"] == rules


@pytest.mark.parametrize("checkpointer", CHECKPOINTERS)
async def test_a_waiting_subgraph_shares_its_state_both_ways(serve):
    def write(state):
        return {"draft": "Dear neighbour"}

    def review(state):
        return says(f"{interrupt('Send it?')}: {state['draft']}")

    async with serve(
        line(("letters", line(write, review, state=Letter)), state=Letter), state=["draft"]
    ) as thread:
        assert snapshots(await thread.say("Write")) == [{"draft": "Dear neighbour"}]
        await thread.restart()
        assert (await thread.answer("Sent", state={"draft": "Dear Kim"})).output == "Sent: Dear Kim"


async def test_middleware_sees_the_pages_tools_and_cannot_lose_its_context(serve, llm, model):
    @wrap_model_call
    async def by_name(request, handler):
        return await handler(request.override(tools=[each for each in request.tools if each.name != "pay"]))

    @dynamic_prompt
    def prompt(request):
        return "You help."

    async with serve(create_agent(llm, middleware=[by_name, prompt])) as thread:
        context = [{"description": "Page", "value": "Checkout"}]
        await thread.say("Hello", tools=[COLOUR_TOOL, COLOUR_TOOL | {"name": "pay"}], context=context)
    assert model.prompt() == "You help.\n\nPage:\nCheckout"
    assert [each["function"]["name"] for each in model.requests[0]["tools"]] == ["set_colour"]


@pytest.mark.parametrize("checkpointer", CHECKPOINTERS)
async def test_an_agent_that_is_a_node_waits_for_the_pages_tool(serve, llm):
    def look() -> str:
        """Looks."""

    def sign_off(state):
        return says(f"{state['messages'][-1].text}. Bye.")

    async with serve(line(("agent", create_agent(llm, [look])), sign_off)) as thread:
        reply = await thread.say(call("set_colour", colour="red"), tools=[COLOUR_TOOL])
        (call_id,) = reply.events[-1]["outcome"]["pendingToolCallIds"]
        await thread.restart()
        result = {"id": "r1", "role": "tool", "toolCallId": call_id, "content": "Red"}
        assert (await thread.send(result, tools=[COLOUR_TOOL])).output == "Result: Red. Bye."


async def test_a_tools_file_is_a_file(serve, llm, model):
    data = base64.b64encode(b"%PDF-1.4").decode()

    def report() -> list:
        """Makes a report."""
        file = {"type": "file", "base64": data, "mime_type": "application/pdf", "filename": "r.pdf"}
        return [{"type": "text", "text": "Here"}, file]

    async with serve(create_agent(llm, [report])) as thread:
        (result,) = (await thread.say(call("report"))).of_type("TOOL_CALL_RESULT")
        text, document = result["content"]
        downloaded = (await thread.http.get(document["source"]["value"])).content
    assert (text["text"], document["type"], downloaded) == ("Here", "document", b"%PDF-1.4")
    *_, told, attached = model.requests[-1]["messages"]
    assert (told["content"], attached["role"]) == ([{"type": "text", "text": "Here"}], "user")
    assert attached["content"][1]["file"] == {
        "filename": "r.pdf",
        "file_data": f"data:application/pdf;base64,{data}",
    }


async def test_a_text_file_reaches_the_model_as_text_from_the_user_or_a_tool(serve, llm, model):
    data = base64.b64encode(b"pear,3").decode()

    def export() -> list:
        """Exports the stock."""
        return [{"type": "file", "base64": data, "mime_type": "text/csv"}]

    async with serve(create_agent(llm, [export])) as thread:
        sheet = {"type": "document", "source": {"type": "data", "value": data, "mimeType": "text/csv"}}
        assert (await thread.say([{"type": "text", "text": "say "}, sheet])).output == "pear,3"
        assert (await thread.say(call("export"))).output == "Result: pear,3"
        assert (await thread.reload())[0]["content"][1]["type"] == "document"
    assert data not in json.dumps(model.requests)


def test_what_is_no_graph_is_refused_by_name(llm):
    with pytest.raises(UnsupportedAgent, match="not a ChatOpenAI"):
        LangGraphAgent(llm)


def test_an_agent_whose_model_node_has_changed_is_refused(llm):
    def renamed(state):
        return llm

    agent = create_agent(llm)
    agent.nodes["model"].bound.afunc = renamed
    with pytest.raises(UnsupportedAgent, match="default_tools"):
        LangGraphAgent(agent)
