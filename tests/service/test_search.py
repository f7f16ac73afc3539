"""An end user's search finds what she is shown, and tells nothing of the rest."""

import pytest

from agent_events import EventBus
from agent_events.events import InputMessage, Revision, SubagentEnd, SubagentStart, ToolResult
from agent_events.parts import Reasoning, Text, ToolCall
from agent_events.transforms import Hide, Redact
from tests.storage.tools import final, say
from tests.support import company
from tests.support.company import HOOKS, as_
from tests.support.model import ANSWERS

WORD = "zanzibar"
VIEW = [Hide("reasoning", "tool-results:vault", authors="auditor"), Redact(rf"{WORD}-\d+")]


async def answering(run):
    await run.turn(ANSWERS)


async def searched(http, term, name="owner", **query):
    response = await http.get("/ag-ui/threads", params={"q": term, **query}, headers=as_(name))
    assert response.status_code == 200, response.text
    return response.json()


def ids(page):
    return [thread["threadId"] for thread in page["threads"]]


def calling(name):
    return final(parts=(ToolCall(call_id="c", name=name, arguments="{}"),), finish_reason="tool_calls")


@pytest.fixture
async def http(worker):
    http = await worker({"first": answering, "second": answering}, view=VIEW, **HOOKS)

    async def store(thread, *events, **options):
        await say(EventBus(http.store), thread, *events, owner="owner", **options)

    http.store_run = store
    return http


async def test_a_match_names_the_message_that_a_reload_shows(http):
    await http.store_run("asked", final(), input="Où est\nZanzíbar?")
    await http.store_run("answered", final(f"In {WORD}."))
    await http.store_run(
        "tool", calling("atlas"), ToolResult(call_id="c", output={"a": f'"{WORD}"'}), final()
    )
    await http.store_run("renamed", final())
    await http.store_run("rated", rated := final())
    await http.store.update_session("renamed", title=f"To {WORD}")
    await http.store.set_feedback("rated", rated.message_id, -1, f"Not {WORD}")
    found = {}
    for thread in (await searched(http, WORD.upper()))["threads"]:
        shown = await http.get(f"/ag-ui/threads/{thread['threadId']}/messages", headers=as_("owner"))
        roles = {message["id"]: message["role"] for message in shown.json()["messages"]} | {None: None}
        found[thread["threadId"]] = roles[thread["match"]["messageId"]], thread["match"]["excerpt"]
    assert found == {
        "asked": ("user", "Où est Zanzíbar?"),
        "answered": ("assistant", f"In {WORD}."),
        "tool": ("tool", f'{{"a":""{WORD}""}}'),
        "renamed": (None, f"To {WORD}"),
        "rated": ("assistant", f"Not {WORD}"),
    }


async def test_what_is_hidden_shows_in_no_match_no_page_and_no_excerpt(http):
    said = (Text(text=WORD),)

    async def hidden_threads(suffix):
        for thread, events in {
            "reasoning": [final(parts=(Reasoning(text=WORD),))],
            "redacted": [final(f"It is {WORD}-77.")],
            "tool": [calling("vault"), ToolResult(call_id="c", name="vault", output=f"hidden {WORD}")],
            "marked": [final(WORD, private=("all",))],
            "author": [final(WORD, author="auditor")],
            "subagent": [
                SubagentStart(subagent_id="a", name="auditor"),
                final(WORD, subagent_id="a"),
                SubagentEnd(subagent_id="a"),
            ],
            "withdrawn": [final(WORD, message_id="m"), Revision(message_id="m")],
        }.items():
            await http.store_run(thread + suffix, *events, final())
        await http.store_run(f"prompt{suffix}", final(), input=[InputMessage(role="system", parts=said)])
        await http.store_run(f"title{suffix}", final(), input=f"{WORD}-77")
        await http.store_run(f"branch{suffix}", final(WORD))
        await http.store_run(f"branch{suffix}", final(), input="Edited", history="client")
        await http.store_run(WORD + suffix, final())

    await hidden_threads("")
    assert len(await http.store.sessions(text=WORD)) == 9
    for term in (WORD, "hidden"):
        assert await searched(http, term, limit=1) == {"threads": [], "next": None}
    await http.store_run("old", final(f"{WORD}-77 or {WORD}"))
    await hidden_threads("2")
    await http.store_run("new", final(WORD))
    first = await searched(http, WORD, limit=1)
    second = await searched(http, WORD, limit=1, after=first["next"])
    assert (ids(first), ids(second), second["next"]) == (["new"], ["old"], None)
    assert second["threads"][0]["match"]["excerpt"] == f"[redacted] or {WORD}"
    assert first["next"] == (await http.store.sessions(owner="owner", limit=1)).next
    assert (await searched(http, WORD, limit=2))["next"] is None


async def test_a_search_keeps_to_what_the_caller_may_list_and_read(http):
    for name in ("owner", "colleague", "foreign-manager"):
        await company.say(http, WORD, name, f"of-{name}")
    await company.say(http, WORD, "owner", "second", route="/agents/second/ag-ui")
    await http.patch("/ag-ui/threads/of-colleague", json={"archived": True}, headers=as_("colleague"))
    for name, query, expected in [
        ("owner", {}, ["second", "of-owner"]),
        ("owner", {"agent": "first"}, ["of-owner"]),
        ("colleague", {}, []),
        ("manager", {}, []),
        ("manager", {"owner": "owner"}, ["second", "of-owner"]),
        ("manager", {"owner": "*", "archived": "any"}, ["second", "of-colleague", "of-owner"]),
        ("foreign-manager", {"owner": "*"}, ["of-foreign-manager"]),
        ("foreign-manager", {"owner": "owner"}, []),
    ]:
        assert ids(await searched(http, WORD, name, **query)) == expected, (name, query)
    for query, status in [({"owner": "*"}, 403), ({"q": "x" * 1001}, 400), ({"after": "?"}, 400)]:
        response = await http.get("/ag-ui/threads", params={"q": WORD} | query, headers=as_("owner"))
        assert response.status_code == status
    assert "match" not in (await searched(http, " "))["threads"][0]
