"""A user at the official AG-UI client, and a server that can be restarted under it."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

from agent_events.core.ids import new_id
from tests.frameworks.shop import Shop
from tests.frameworks.strict_model import strict_model
from tests.frameworks.thread import database_in
from tests.support.node import ask
from tests.support.serving import serving

COLOUR_TOOL = {
    "name": "set_colour",
    "description": "Colours the page",
    "parameters": {"type": "object", "properties": {"colour": {"type": "string"}}},
}


class Chat:
    def __init__(self, model, shop, make_app):
        self.model, self.shop = model, shop
        self.thread = new_id()
        self.messages, self.state, self.events = [], {}, []
        self.url = self.app = None
        self.approval = lambda is_given: {"approved": is_given}
        self._make_app = make_app
        self._server = AsyncExitStack()

    async def restart(self):
        """Serves a new app with a new agent. Only the files stay."""
        await self.close()
        self.app = self._make_app(self.shop)
        self.url = await self._server.enter_async_context(serving(self.app))

    async def close(self):
        await self._server.aclose()

    async def _ask(self, **job):
        return await asyncio.to_thread(ask, "agui_chat.mjs", {"thread": self.thread, **job})

    async def start(self, content=None, **parameters):
        if content is not None:
            self.messages.append({"id": new_id(), "role": "user", "content": content})
        await self._ask(
            url=f"{self.url}/ag-ui", start={"messages": self.messages, "state": self.state, **parameters}
        )

    async def stop(self):
        self.messages = (await self._ask(abort=True))["messages"]

    async def send(self, content=None, **parameters):
        """Runs the agent, and returns the run's last event. An error or a warning of the client's fails."""
        await self.start(content, **parameters)
        seen = await self._ask()
        self.messages, self.state, self.events = seen["messages"], seen["state"], seen["events"]
        faults = [*filter(None, [seen["error"]]), *seen["warnings"], *self.model.refusals]
        assert not faults, faults
        return self.events[-1]

    async def says(self, content=None, **parameters):
        """Runs the agent to a successful end, and returns the answer."""
        ending = await self.send(content, **parameters)
        assert ending["type"] == "RUN_FINISHED", ending
        assert ending.get("outcome") in (None, {"type": "success"}), ending
        assert self.shown[-1]["role"] == "assistant", self.shown
        return self.shown[-1]["content"]

    async def asks(self, content=None, **parameters):
        """Runs the agent to a pause, and returns its interrupts."""
        ending = await self.send(content, **parameters)
        assert ending.get("outcome", {}).get("type") == "interrupt", ending
        return ending["outcome"]["interrupts"]

    def add_result(self, call_id, content):
        self.messages.append({"id": new_id(), "role": "tool", "toolCallId": call_id, "content": content})

    @property
    def shown(self):
        """The conversation, without what subagents said."""
        said = (each for each in self.messages if each["role"] in ("user", "assistant", "tool"))
        return [each for each in said if not each.get("subagentRunId")]

    @property
    def roles(self):
        return [message["role"] for message in self.shown]

    @property
    def calls(self):
        return [call for message in self.shown for call in message.get("toolCalls") or ()]

    def of_type(self, kind):
        return [event for event in self.events if event["type"] == kind]


def answer(interrupt, payload):
    return {"interruptId": interrupt["id"], "status": "resolved", "payload": payload}


@asynccontextmanager
async def chatting(make_app, folder):
    """Gives a chat with the app that `make_app(shop)` returns, which must answer at /ag-ui."""
    await database_in(folder)
    async with strict_model() as model:
        chat = Chat(model, Shop(model.url, folder), make_app)
        try:
            await chat.restart()
            yield chat
        finally:
            await chat.close()
