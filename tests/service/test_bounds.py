"""No request and no owner can take all of a worker."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_events.core.json import has_more_values
from tests.support.threads import run_input, user

TEXTS = st.text(',[]{}"\\a', max_size=6)
VALUES = st.recursive(
    st.none() | st.integers() | TEXTS,
    lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner),
    max_leaves=20,
)


def count_values(value):
    inside = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(count_values, inside))


@given(VALUES)
def test_values_are_counted_exactly_whatever_the_strings_hold(value):
    data, values = json.dumps(value).encode(), count_values(value)
    assert not has_more_values(data, values)
    assert values == 1 or has_more_values(data, values - 1)


def with_parts(number):
    texts = [{"type": "text", "text": "a"}] * number
    a2a = {"message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "a"}] * number}}
    asked = {"role": "user", "content": texts}
    return {
        "/ag-ui": run_input(user(texts)),
        "/copilotkit": {
            "method": "agent/run",
            "params": {"agentId": "default"},
            "body": run_input(user(texts)),
        },
        "/vercel-ai": {"id": "v", "message": {"id": "m", "role": "user", "parts": texts}},
        "/a2a": {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": a2a},
        "/a2a/rest/message:send": a2a,
        "/v1/messages": {"model": "m", "max_tokens": 1, "messages": [asked]},
        "/v1/chat/completions": {"model": "m", "messages": [asked]},
        "/v1/responses": {"input": [asked | {"content": [{"type": "input_text", "text": "a"}] * number}]},
    }


async def says_ok(run):
    return "OK"


@pytest.mark.parametrize("route", with_parts(1))
@pytest.mark.parametrize("limit", ["max_parts", "max_values"])
async def test_a_body_past_a_bound_is_refused_by_name_and_stores_nothing(serve, route, limit):
    http = await serve(says_ok, **{limit: 50})
    refused = await http.post(route, json=with_parts(51)[route], headers={"a2a-version": "1.0"})
    assert refused.status_code == 413
    assert f"{limit}=50" in refused.text
    assert not await http.store.sessions()
    assert "OK" in (await http.post(route, json=with_parts(10)[route], headers={"a2a-version": "1.0"})).text


async def test_a_long_text_full_of_commas_is_one_value(serve):
    http = await serve(says_ok, max_values=50)
    assert "OK" in (await http.post("/ag-ui", json=run_input(user('1,"2",[3]\n' * 1000)))).text


async def test_one_owners_runs_leave_room_for_the_others(serve):
    may_end = asyncio.Event()

    async def agent(run):
        if run.owner == "ann":
            await may_end.wait()
        return "OK"

    http = await serve(agent, authenticate=lambda request: request.headers["x-user"], max_owner_runs=2)

    async def start(owner, thread):
        async with http.stream(
            "POST", "/ag-ui", json=run_input(thread=thread), headers={"x-user": owner}
        ) as answer:
            return answer.status_code, b"" if answer.is_success else await answer.aread()

    assert [(await start("ann", thread))[0] for thread in "ab"] == [200, 200]
    status, refusal = await start("ann", "c")
    assert status == 429
    assert b"max_owner_runs=2" in refusal
    assert (await start("bob", "d"))[0] == 200
    may_end.set()
    await http.app.bus.drain()
    assert (await start("ann", "c"))[0] == 200
