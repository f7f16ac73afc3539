"""Plays a scenario twice, on the framework alone with its own memory and behind `App`, and compares the two.

A scenario has two parts. `build(world)` makes the agent: its model is at `world.url`, and its tools note
their work in `world.ran`. The `moves` are the user's: a string is a message, and a list has an answer's
payload for each open question. The served agent is restarted before each move.
"""

import json
from dataclasses import dataclass, field
from typing import Protocol

from tests.frameworks.strict_model import StrictModel, strict_model, text_of
from tests.frameworks.thread import Reply, served

YES, NO = {"approved": True}, {"approved": False}
# We always stream, and ask for the usage.
_TRANSPORT = ("stream", "stream_options")


@dataclass
class World:
    model: StrictModel
    folder: object
    ran: list = field(default_factory=list)

    @property
    def url(self):
        return self.model.url


class Alone(Protocol):
    """Runs an agent as its framework's guide does. Each framework's tests have one such class."""

    def __init__(self, agent): ...

    async def say(self, text) -> Reply: ...

    async def answer(self, *payloads) -> Reply: ...


@dataclass
class Played:
    requests: list
    ran: list
    replies: list


async def assert_parity(build, alone, moves, folder, *, adapt=lambda agent: agent):
    """Asserts the same requests, tools and replies, and returns ours. `adapt` adds an adapter."""
    theirs = await play_alone(build, alone, moves, folder)
    ours = await play_served(lambda world: adapt(build(world)), moves, folder)
    assert theirs.requests or any(reply.output or reply.has_failed for reply in theirs.replies)
    assert ours.replies == theirs.replies
    assert sorted(ours.ran, key=repr) == sorted(theirs.ran, key=repr)
    assert ours.requests == theirs.requests
    return ours


async def play_alone(build, alone, moves, folder):
    async with strict_model() as model:
        world = _world(model, folder / "alone")
        side = alone(build(world))
        return _played(world, [await _make(move, side) for move in moves])


async def play_served(build, moves, folder):
    async with strict_model() as model:
        world, replies = _world(model, folder / "served"), []
        async with served(lambda: build(world), world.folder) as thread:
            for move in moves:
                if replies:
                    await thread.restart()
                replies.append(await _make(move, thread))
        return _played(world, replies)


def _world(model, folder):
    folder.mkdir()
    model.interleaves = False  # a framework that does not stream never sees text between a call's fragments
    return World(model, folder)


async def _make(move, side):
    return await (side.say(move) if isinstance(move, str) else side.answer(*move))


def _played(world, replies):
    assert world.model.refusals == []
    return Played([comparable(request) for request in world.model.requests], world.ran, replies)


def comparable(request):
    """Returns a Chat request without what differs between any two runs: calls' ids, and JSON's spacing."""
    numbers = {}

    def number(call_id):
        return numbers.setdefault(call_id, len(numbers))

    def call(made):
        return number(made["id"]), made["function"]["name"], json.loads(made["function"]["arguments"] or "{}")

    def message(sent):
        fields = dict(sent)
        if isinstance(sent.get("content"), str | None) or all("text" in part for part in sent["content"]):
            fields["content"] = text_of(sent)
        if "tool_calls" in sent:
            fields["tool_calls"] = list(map(call, sent["tool_calls"] or ()))
        if "tool_call_id" in sent:
            fields["tool_call_id"] = number(sent["tool_call_id"])
        return fields

    settings = {key: value for key, value in request.items() if key not in _TRANSPORT}
    return settings | {"messages": list(map(message, request["messages"]))}
