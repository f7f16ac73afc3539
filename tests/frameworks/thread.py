"""One thread of a served agent, over AG-UI. It is quicker than `Chat`, which runs the official client."""

import json
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

import httpx

from agent_events.core.ids import new_id
from agent_events.server import App
from agent_events.storage import Store
from tests.support.serving import serving


@dataclass
class Reply:
    """How a run ended. Two replies are equal if a user could not tell them apart."""

    output: object = None
    """The structured output, or else the text of the last message. A run that waits or fails has none."""
    questions: int = 0
    has_failed: bool = False
    events: list = field(default_factory=list, compare=False, repr=False)

    @classmethod
    def of(cls, events):
        end = events[-1]
        if end["type"] == "RUN_ERROR":
            return cls(has_failed=True, events=events)
        outcome = end.get("outcome") or {}
        if outcome.get("interrupts") or outcome.get("pendingToolCallIds"):
            return cls(questions=len(outcome.get("interrupts") or ()), events=events)
        texts = [
            each
            for each in events
            if each["type"] == "TEXT_MESSAGE_CONTENT" and not each.get("subagentRunId")
        ]
        text = "".join(each["delta"] for each in texts if each["messageId"] == texts[-1]["messageId"])
        return cls(end.get("result", text), events=events)

    @property
    def code(self):
        return self.events[-1].get("code")

    @property
    def interrupts(self):
        return (self.events[-1].get("outcome") or {}).get("interrupts") or []

    def of_type(self, kind):
        return [event for event in self.events if event["type"] == kind]


class Thread:
    def __init__(self, make_app):
        self.id = new_id()
        self.app = self.http = self.reply = None
        self._make_app = make_app
        self._server = AsyncExitStack()

    async def restart(self):
        """Serves a new app with a new agent. Only the files stay."""
        await self.close()
        self.app = self._make_app()
        url = await self._server.enter_async_context(serving(self.app))
        client = httpx.AsyncClient(base_url=url, trust_env=False, verify=False, timeout=60)
        self.http = await self._server.enter_async_context(client)

    async def close(self):
        await self._server.aclose()

    async def post(self, *messages, **fields):
        """Sends the messages and any other fields of a run's input, and returns the HTTP response."""
        body = {"threadId": self.id, "runId": new_id(), "protocolVersion": "1.0", "messages": messages}
        return await self.http.post("/ag-ui", json=body | fields)

    async def send(self, *messages, **fields):
        response = await self.post(*messages, **fields)
        assert response.is_success, response.text
        lines = response.text.split("\n")
        self.reply = Reply.of([json.loads(line[5:]) for line in lines if line.startswith("data:")])
        return self.reply

    async def say(self, content, **fields):
        return await self.send({"id": new_id(), "role": "user", "content": content}, **fields)

    async def answer(self, *payloads, **fields):
        """Answers the first of the open questions, in the order in which they were asked."""
        resume = [
            {"interruptId": asked["id"], "status": "resolved", "payload": payload}
            for asked, payload in zip(self.reply.interrupts, payloads, strict=False)
        ]
        return await self.send(resume=resume, **fields)

    async def stop(self):
        await self.http.post(f"/ag-ui/threads/{self.id}/cancel")

    async def reload(self):
        """Returns the messages that a new tab gets."""
        return (await self.http.get(f"/ag-ui/threads/{self.id}/messages")).json()["messages"]


_empty_database = bytearray()


async def database_in(folder):
    """Returns the path of the folder's database. A new one is a copy, since to migrate takes half a test."""
    path = folder / "sessions.db"
    if not (path.exists() or _empty_database):
        async with Store(path):
            pass
        _empty_database.extend(path.read_bytes())
    elif not path.exists():
        path.write_bytes(_empty_database)
    return path


@asynccontextmanager
async def served(make_agent, folder, **options):
    """Gives a thread with the agent that `make_agent()` returns. `options` are those of `App`."""
    database = await database_in(folder)
    thread = Thread(lambda: App(make_agent(), database, **options))
    try:
        await thread.restart()
        yield thread
    finally:
        await thread.close()
