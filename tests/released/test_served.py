"""What a server of release 0.2 stored opens whole, from its database and from its export."""

import base64
import json
from copy import deepcopy
from itertools import groupby

import pytest

from agent_events import EventBus
from agent_events.events import is_input
from agent_events.server import App, Upstream
from agent_events.storage import Store
from tests.storage.tools import collect, say
from tests.support.conversations import openai_client
from tests.support.model import serving_model
from tests.support.released import SERVED, holds, restored
from tests.support.serving import serving

LINES = (SERVED / "export.jsonl").read_bytes().splitlines()
SESSIONS = {
    key: list(lines) for key, lines in groupby(map(json.loads, LINES), lambda line: line["session_id"])
}
FORK, FORK_OF_FORK = (key for key, lines in SESSIONS.items() if "forked_from" in lines[0]["event"])
DOCUMENT = "A long document. " * 2500


@pytest.fixture(params=["database", "export"])
async def upgraded(request, database):
    if request.param == "database":
        await restored(SERVED, database)
    async with Store(database) as store:
        runs = sum(b'"type":"run_start"' in line for line in LINES)
        assert await store.import_(LINES) == (runs if request.param == "export" else 0)
        yield store


def conversation(*answers):
    return [DOCUMENT, *(text for answer in answers for text in (f"say {answer}", answer))]


async def test_its_threads_read_the_same(upgraded):
    assert {session.thread_id for session in await upgraded.sessions(owner="ann")} == SESSIONS.keys()
    for key in SESSIONS.keys() - {FORK, FORK_OF_FORK}:
        then = SESSIONS[key]
        assert holds(list(map(json.loads, await collect(upgraded.export(key, owner="ann")))), then)
        inputs = {line["seq"] + n + 1 for line in then for n in range(line["event"].get("inputs", 0))}
        events = await collect(upgraded.replay(key))
        stored = [event for event in events if not getattr(event, "partial", False)]
        assert {seq for seq, event in enumerate(stored, 1) if is_input(event)} == inputs
        if key.endswith(" chat"):
            question, *_, answer = (each.message for each in await upgraded.history(key))
            assert (question.parts[1].kind, answer.text) == ("file", "Second branch.")
            assert len(await upgraded.branches(key)) == 2


async def test_its_turns_are_in_the_ledger_and_stay_there(upgraded):
    events = [line["event"] for lines in SESSIONS.values() for line in lines]
    turns = [event for event in events if event["type"] == "llm_response"]
    tokens = sum(turn["usage"]["input_tokens"] for turn in turns if turn.get("usage"))
    for key in SESSIONS:
        await upgraded.delete(key)
    usage = await upgraded.usage(owner="ann")
    assert (usage.turns, usage.input_tokens) == (len(turns), tokens)
    assert tokens


async def test_its_files_are_stored_once_and_last_as_long_as_a_thread_has_them(upgraded):
    *others, last = [key for key in SESSIONS if key.endswith(" chat")]
    for key in others:
        await upgraded.delete(key)
    image = (await upgraded.history(last)).items[0].message.parts[1]
    reference = (await upgraded.history(last, file_bytes=False)).items[0].message.parts[1]
    assert reference.data is None
    assert await upgraded.files.bytes_of("ann") == len(base64.b64decode(image.data))
    await upgraded.delete(last)
    assert await upgraded.files.bytes_of("ann") == 0


async def test_its_forks_outlive_their_origins_and_go_on(upgraded):
    async def texts(session_id):
        return [stored.message.text for stored in await upgraded.history(session_id)]

    await upgraded.delete("origin")
    assert await texts(FORK) == conversation(*"ACD")
    assert [stats.turns for stats in await upgraded.stats(session_id=FORK)] == [2]
    assert await texts(FORK_OF_FORK) == conversation(*"ACEG") + conversation(*"ACH")
    assert await upgraded.import_(await collect(upgraded.export())) == 0

    roles = ["user", *["user", "assistant"] * 3, "user"]
    said = zip(roles, [*conversation(*"ACD"), "More"], strict=True)
    async with serving_model() as model:
        app = App(Upstream(model.url), upgraded, authenticate=lambda _: "ann", routes=["providers"])
        async with serving(app) as url, openai_client(url) as client:
            messages = [{"role": role, "content": text} for role, text in said]
            await client.chat.completions.create(model="scripted-model", messages=messages)
            assert (await texts(FORK))[:-1] == [*conversation(*"ACD"), "More"]


async def test_a_fork_is_completed_when_its_origin_comes_later_and_keeps_its_edits(store):
    *_, start, question, answer, end = deepcopy(SESSIONS[FORK])
    start["event"] |= {"run_id": "edit", "kept_messages": 2}
    question["event"] |= {"message_id": "edited", "parts": [{"kind": "text", "text": "Edited"}]}
    answer |= {"outline": [[10, 1, 0, "text"]], "event": answer["event"] | {"message_id": "again"}}
    edit = [line | {"seq": line["seq"] + 4} for line in (start, question, answer, end)]
    await store.import_(map(json.dumps, SESSIONS[FORK] + edit))
    await say(EventBus(store), FORK, input="Later")
    before = await collect(store.replay(FORK))

    await store.import_(map(json.dumps, SESSIONS["origin"]))
    whole = [*conversation(*"AC"), "Edited", "D", "Later"]
    assert [stored.message.text for stored in await store.history(FORK)] == whole
    assert [event.type for event in await collect(store.replay(FORK))][4:] == [
        event.type for event in before[1:]
    ]
    assert [message.text for message in (await say(EventBus(store), FORK, input=())).history] == whole
