"""ADK alone, as its guide runs it, and a model in this process that streams."""

import json
from collections.abc import Callable
from typing import Any

from google.adk import Agent, Workflow
from google.adk.agents import LoopAgent, ParallelAgent, SequentialAgent
from google.adk.apps import App
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.genai import types
from pydantic import Field

from agent_events.core.ids import new_id
from agent_events.events import is_delta
from tests.frameworks.thread import Reply

SHAPES = {
    "sequence": lambda *agents: SequentialAgent(name="job", sub_agents=list(agents)),
    "loop": lambda *agents: LoopAgent(name="job", sub_agents=list(agents), max_iterations=1),
    "nested": lambda one, two, three: SequentialAgent(
        name="job", sub_agents=[one, ParallelAgent(name="inner", sub_agents=[two]), three]
    ),
    "workflow": lambda *agents: Workflow(name="job", edges=[("START", *agents)]),
    "sequence in a workflow": lambda *agents: Workflow(
        name="job", edges=[("START", SequentialAgent(name="inner", sub_agents=list(agents)))]
    ),
    "transfer to a sequence": lambda *agents: Agent(
        name="desk",
        model=Model(reply=lambda request: [("transfer_to_agent", {"agent_name": "job"})]),
        sub_agents=[SequentialAgent(name="job", sub_agents=list(agents))],
    ),
}
"""Ways to run three agents, one after the other."""
QUESTIONS = ("adk_request_confirmation", "adk_request_input")


class AdkAlone:
    def __init__(self, agent):
        self.runner = InMemoryRunner(
            app=agent if isinstance(agent, App) else App(name=agent.name, root_agent=agent)
        )
        self.runner.auto_create_session = True
        self.asked = []

    async def say(self, text):
        return await self._run(types.UserContent(text))

    async def answer(self, *payloads):
        def reply(call, payload):
            fields = {"confirmed": payload["approved"]} if "approved" in payload else payload
            return types.Part(
                function_response=types.FunctionResponse(id=call.id, name=call.name, response=fields)
            )

        return await self._run(types.UserContent(list(map(reply, self.asked, payloads))))

    async def _run(self, message):
        try:
            stream = self.runner.run_async(user_id="anonymous", session_id="thread", new_message=message)
            events = [event async for event in stream]
        except Exception:
            return Reply(has_failed=True)
        self.asked = [
            call for event in events for call in event.get_function_calls() if call.name in QUESTIONS
        ]
        if self.asked:
            return Reply(questions=len(self.asked))
        outputs = (event.output if event.output is not None else text_of(event.content) for event in events)
        output = next(filter(None, reversed(list(outputs))), "")
        return Reply(json.loads(output) if str(output).startswith(('{"', '["')) else output)


def text_of(content):
    return "".join(part.text or "" for part in content.parts) if content else ""


def obey(request):
    """Makes the calls that the last message names, repeats a result, and echoes anything else."""
    last = request.contents[-1].parts[-1]
    if last.function_response:
        return f"Result: {json.dumps(last.function_response.response)}"
    lines = [line.split(" ", 2) for line in (last.text or "").splitlines() if line.startswith("call ")]
    return [(name, json.loads(arguments)) for _, name, arguments in lines] or f"You said: {last.text}"


class Model(BaseLlm):
    """`reply(request)` gives a text, which is streamed word by word, or calls as names and arguments."""

    model: str = "scripted-model"
    reply: Callable = obey
    requests: Any = Field(default_factory=list)

    @property
    def heard(self):
        """The latest request, as text."""
        return json.dumps(
            [content.model_dump(mode="json", exclude_none=True) for content in self.requests[-1].contents]
        )

    async def generate_content_async(self, request, stream=False):
        self.requests.append(request)
        said = self.reply(request)
        said = await said if hasattr(said, "__await__") else said
        if isinstance(said, str):
            for at, word in enumerate(said.split(" ") if stream else ()):
                yield LlmResponse(content=types.ModelContent(" " * bool(at) + word), partial=True)
            parts = [types.Part(text=said)]
        else:
            parts = [types.Part.from_function_call(name=name, args=arguments) for name, arguments in said]
        usage = types.GenerateContentResponseUsageMetadata(prompt_token_count=100, candidates_token_count=10)
        yield LlmResponse(
            content=types.Content(role="model", parts=parts), finish_reason="STOP", usage_metadata=usage
        )


def once(name, then="Done.", **arguments):
    """Makes a model that calls a tool, and answers once it has the result."""
    return Model(
        reply=lambda request: (
            then if request.contents[-1].parts[-1].function_response else [(name, arguments)]
        )
    )


def result(call_id, content):
    return {"id": new_id(), "role": "tool", "toolCallId": call_id, "content": content}


def pending(reply):
    return (reply.events[-1].get("outcome") or {}).get("pendingToolCallIds") or []


async def shown(thread):
    """The role and the text of each message that a new tab gets."""
    return [(message["role"], message.get("content")) for message in await thread.reload()]


def published(thread, kind):
    """Gives a list that fills with the whole events of one kind, until the next restart."""
    events = []
    thread.app.bus.subscribe(
        lambda _, event: events.append(event) if isinstance(event, kind) and not is_delta(event) else None
    )
    return events
