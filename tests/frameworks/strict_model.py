"""A Chat model on loopback that does as it is told, and refuses a bad history as OpenAI does."""

import json
import re
from contextlib import asynccontextmanager

from aiohttp import web

from agent_events import encode
from agent_events.core.ids import new_id
from agent_events.testing import Script
from tests.support.model import serving_model

INPUT_TOKENS = 100


class StrictModel:
    """Obeys the user's last message, repeats a tool's result, and echoes anything else.

    `call NAME {...}` asks for a call, with text between its fragments. `refuse STATUS` is an HTTP error, and
    `break`, `cut` and `ramble` end an answer with an error, with nothing, and at the token limit.
    """

    def __init__(self):
        self.url = None
        self.requests = []
        self.refusals = []
        self.interleaves = True
        self.reuses_call_ids = False
        self.after_a_transfer = None
        """What to obey once an agent of the OpenAI Agents SDK has handed off."""

    def heard(self, at=-1):
        """The role and the text of each message in a request, without its system prompts."""
        said = [(message["role"], text_of(message)) for message in self.requests[at]["messages"]]
        return [each for each in said if each[0] not in ("system", "developer")]

    def prompt(self):
        messages = self.requests[-1]["messages"]
        return "\n".join(text_of(each) for each in messages if each["role"] in ("system", "developer"))

    async def answer(self, http):
        request = await http.json()
        self.requests.append(request)
        last = request["messages"][-1]
        if fault := fault_in(request):
            self.refusals.append(fault)
            return error(400, fault)
        if text_of(last).startswith("refuse "):
            return error(int(text_of(last).split()[1]), "The model refuses.")
        script = self.script(request, last).usage(INPUT_TOKENS, 10)
        if request.get("stream"):
            return web.Response(body=script.sse(), content_type="text/event-stream")
        body = b"".join(encode(script.events(), "openai-chat", stream=False))
        return web.Response(body=body, content_type="application/json")

    def script(self, request, last):
        script, said = Script(f"chatcmpl-{new_id()}"), text_of(last)
        if last["role"] == "tool" and said.startswith('{"assistant":') and self.after_a_transfer:
            said = self.after_a_transfer
        elif last["role"] == "tool":
            return script.text("Result: ", said)
        if said.startswith("say "):
            return script.text(said[4:])
        if said in ("break", "cut", "ramble"):
            half = script.text("Half an ")
            return {"break": half.fail(), "cut": half.cut(), "ramble": half.finish("length")}[said]
        offered = {tool["function"]["name"] for tool in request.get("tools") or ()}
        calls = [line.split(" ", 2)[1:] for line in said.splitlines() if re.match(r"call \w+ \{", line)]
        if not calls or not offered.issuperset(name for name, _ in calls):
            return script.text("You said: ", said)
        script = script.text("Let me " if self.interleaves else "Let me see.")
        for name, arguments in calls:
            script = script.call(
                name, arguments[:1], call_id=None if self.reuses_call_ids else f"call_{new_id()[-12:]}"
            )
        script = script.text("see.") if self.interleaves else script
        for at, (_, arguments) in enumerate(calls):
            script = script.arguments(arguments[1:], call=at)
        return script


class Indiscreet(StrictModel):
    """Says SECRET wherever the user wrote `hush`, so that the user's own message does not hold it."""

    def script(self, request, last):
        return super().script(request, json.loads(json.dumps(last).replace("hush", "SECRET")))


def call(name, **arguments):
    return f"call {name} {json.dumps(arguments)}"


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def fault_in(request):
    waiting = set()
    for message in request["messages"]:
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                return "A message with role 'tool' must answer a call of the message before it."
            waiting.remove(message["tool_call_id"])
        elif waiting:
            break
        else:
            waiting = {call["id"] for call in message.get("tool_calls") or ()}
    return waiting and "A message with 'tool_calls' must be followed by a tool message for each call."


def error(status, message):
    kind = "rate_limit_error" if status == 429 else "invalid_request_error"
    return web.json_response({"error": {"message": message, "type": kind}}, status=status)


@asynccontextmanager
async def strict_model(model=None):
    model = model or StrictModel()
    async with serving_model(model.answer) as served:
        model.url = f"{served.url}/v1"
        yield model
