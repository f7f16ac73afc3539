import html
import json
import re
from contextlib import asynccontextmanager

import httpx

from agent_events import EventBus
from agent_events.core.ids import new_id
from agent_events.events import LlmResponse
from agent_events.parts import Text
from agent_events.server import App


def app_of(store, caller=None):
    """The console alone. With no caller it is open, and so an operator's."""
    return App(None, store, authenticate=None if caller is None else lambda request: caller)


@asynccontextmanager
async def visiting(store, caller=None):
    transport = httpx.ASGITransport(app_of(store, caller))
    async with httpx.AsyncClient(
        transport=transport, base_url="http://localhost", follow_redirects=True
    ) as client:
        yield client


def turn(*parts, **fields):
    parts = [Text(text=part) if isinstance(part, str) else part for part in parts]
    defaults = {"response_id": new_id(), "message_id": new_id(), "finish_reason": "stop", "model": "small"}
    numbered = tuple(part.model_copy(update={"index": index}) for index, part in enumerate(parts))
    return LlmResponse(partial=False, parts=numbered, **defaults | fields)


async def record(store, session_id, given, *events, **options):
    async with EventBus(store).run(session_id, given, **options) as run:
        for event in events:
            await run.publish(event)


def exported(session_id, events, owner=None, at="2026-01-31T09:30:00Z"):
    """A session as the lines of an export, for events that only a server would make."""
    line = {"v": 1, "session_id": session_id, "owner": owner, "at": at}
    for seq, event in enumerate(events, 1):
        yield json.dumps(line | {"seq": seq, "event": event.model_dump(mode="json")})


def words(response):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", response.text)).split())


def link(response, pattern):
    """The address of the first link whose tag and text match."""
    for tag, address in re.findall(r'(<a [^>]*href="([^"]*)"[^>]*>[^<]*)', response.text):
        if re.search(pattern, tag):
            return html.unescape(address)
    return None


def listed(response):
    return re.findall(r'session\?id=([^"&]*)', response.text)


def answers(response):
    """The number of each "Answer N" on the page."""
    return list(map(int, re.findall(r"Answer (\d+)", response.text)))
