"""What operators ask of runs, and the filters and the order that all lists share."""

import pytest

from tests.support.operations import work_a_day


@pytest.fixture
async def day(store):
    await work_a_day(store)
    return store


async def test_a_run_tells_why_it_failed_and_what_waits_for_it(day):
    runs = {run.id: run for run in await day.runs()}
    raised = runs["flaky-raised"]
    assert (raised.error_code, raised.exception_type) == ("agent_error", "KeyError")
    assert (raised.owner, raised.org, raised.agent, raised.attempt) == ("ann", "acme", "research", 1)
    assert [run.id for run in runs.values() if run.error_message] == ["secret-raised", "flaky-raised"]
    waiting = {id: (run.waiting_messages, run.open_questions) for id, run in runs.items()}
    assert {id: counts for id, counts in waiting.items() if any(counts)} == {"refund-asking": (1, 2)}
    assert [id for id, run in runs.items() if run.hook_failures] == ["secret-hooked", "flaky-hooked"]
    assert [job.run_id for job in await day.jobs(failing=True, org="acme")] == ["flaky-hooked"]
    counts = [(each.status, each.error_code, each.runs) for each in await day.run_counts(org="acme")]
    assert counts == [("completed", None, 3), ("input_required", None, 2), ("failed", "agent_error", 1)]


async def test_every_list_takes_the_filters_of_the_others(day):
    for filters, runs in [
        ({"has": "failed_call", "org": "acme"}, ["cards-declined"]),
        ({"tool": "pay", "status": "error", "agent": "billing"}, ["cards-declined"]),
        ({"has": "failed_call", "tool": "other"}, []),
        ({"has": "invalid_call"}, []),
        ({"has": ["result", "failing_hook"]}, ["secret-hooked"]),
        ({"has": "open_question"}, ["refund-asking"]),
        ({"has": "waiting_message"}, ["refund-asking"]),
        ({"has": "retry"}, []),
        ({"status": "input_required"}, ["refund-asking", "refund-ignored"]),
        ({"status": "tool_calls", "owner": "ann"}, ["cards-paid", "cards-declined"]),
        ({"missing": "cost"}, []),
        ({"missing": "org"}, []),
        ({"missing": "author", "owner": "bob"}, ["refund-asking", "refund-ignored"]),
        ({"any_id": "said-cards-paid"}, ["cards-paid"]),
        ({"any_id": "refund-ignored-2"}, ["refund-ignored"]),
        ({"text": "cards-paid"}, ["cards-paid"]),
    ]:
        assert [run.id for run in await day.runs(**filters)] == runs, filters
        assert [turn.run_id for turn in await day.turns(**filters)] == runs, filters
        assert {each.id for each in await day.sessions(**filters)} == {id.split("-")[0] for id in runs}, (
            filters
        )
    assert [run.id for run in await day.runs(error_code="agent_error", org="acme")] == ["flaky-raised"]
    assert [each.id for each in await day.sessions(error_code="agent_error", org="acme")] == ["flaky"]
    with pytest.raises(ValueError, match="no value of has 'luck'"):
        await day.runs(has="luck")


async def test_a_session_that_went_on_later_is_found_by_its_activity(day):
    paid, declined = await day.turns(session_id="cards")
    until = (await day.runs(run_id="cards-paid")).items[0].started_at
    assert not await day.sessions(until=until)
    assert [each.id for each in await day.sessions(until=until, by_activity=True)] == ["cards"]
    for turn, found in ((declined, ["cards"]), (paid, [])):
        failing = await day.sessions(since=turn.created_at, has="failed_call", org="acme", by_activity=True)
        assert [each.id for each in failing] == found


async def test_a_tools_figures_count_each_turn_once_and_its_failures_are_marked(day):
    [pay] = await day.stats("tool", org="acme")
    assert (pay.calls, pay.errors, pay.turns, pay.input_tokens) == (4, 2, 2, 2000)
    assert pay.cost == pytest.approx(sum(turn.cost for turn in await day.turns(tool="pay", org="acme")))
    marked = [turn.run_id for turn in await day.turns() if turn.has_failed_call]
    assert marked == ["secret-hooked", "cards-declined"]


async def test_a_sorted_list_pages_through_ties_and_puts_missing_values_last(day):
    for read, name, value_of in [
        (day.runs, "error_code", lambda run: run.error_code),
        (day.runs, "agent", lambda run: run.agent),
        (day.runs, "open_questions", lambda run: run.open_questions),
        (day.runs, "updated_at", lambda run: run.updated_at),
        (day.sessions, "owner", lambda session: session.owner),
        (day.turns, "duration", lambda turn: turn.message.timing.duration),
    ]:
        values = list(map(value_of, await read()))
        for sort in (name, f"-{name}"):
            pages = [await read(sort=sort, limit=3)]
            while pages[-1].next:
                pages.append(await read(sort=sort, limit=3, after=pages[-1].next))
            known = sorted((value for value in values if value is not None), reverse=sort != name)
            assert [value_of(each) for page in pages for each in page] == known + [None] * values.count(None)
    with pytest.raises(ValueError, match=r"no sort 'colour'\. Choose from: 'updated_at'"):
        await day.runs(sort="-colour")
