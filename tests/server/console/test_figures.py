"""The console's figures, beside those of `stats` and of plain SQL, on both databases."""

import re
from datetime import UTC, datetime, timedelta
from math import ceil

import pytest

from agent_events.events import Failure, RunEnd, RunStart, Timing, ToolResult, Usage
from agent_events.parts import ToolCall
from agent_events.server.console.figures import dollars
from agent_events.storage import Store
from tests.server.console.tools import app_of, exported, link, turn, visiting, words
from tests.storage.tools import sql
from tests.support.browser import browser
from tests.support.released import RELEASED, restored
from tests.support.serving import serving

START = datetime(2026, 1, 31, 9, 30, tzinfo=UTC)
ROWS = """[...document.querySelectorAll('%s tbody tr')]
    .map(row => [...row.cells].map(cell => cell.textContent.trim()))"""


def request_events(number):
    """Of 67 requests for gpt-4o, 9 are refused. Later ones go to a model with no price, or have no name."""
    fields = {"requested_model": "gpt-4o", "author": ("planner", "writer", None)[number % 3]}
    if number < 67 and number % 8 == 0:
        error = Failure(code="rate_limited", message="Slow down.")
        return [turn(model=None, finish_reason="error", error=error, **fields)]
    fields |= {
        "model": "gpt-4o-2024-08-06",
        "usage": Usage(input_tokens=1000 + number, output_tokens=7 * number),
        "timing": Timing(time_to_first_text=(number * 37 % 90 + 1) / 100, duration=2),
    }
    if number >= 67:
        fields |= {"requested_model": None, "model": "home-made" if number % 2 else None}
    call = ToolCall(call_id="c", name=("search", "pay")[number % 2], arguments="{}")
    result = ToolResult(call_id="c", is_error=number % 5 == 0, duration=number / 100)
    return [turn("Hello", call, **fields), result]


def requests(count, step):
    for number in range(count):
        events = RunStart(session_id=f"s{number}"), *request_events(number), RunEnd(outcome="completed")
        owner = ("ann", "bob", "bob", None)[number % 4]
        yield from exported(f"s{number}", events, owner, (START + number * step).isoformat())


def read(cell):
    """A cell's figure, and how many turns it says are unknown."""
    figure, unit, unknown = re.fullmatch(r"\$?(\S+)( m?s)?(?: (\d+) turns? unknown)?", cell).groups()
    if figure in ("unknown", "–"):
        return None, 0
    return float(figure.replace(",", "")) / (1000 if unit == " ms" else 1), int(unknown or 0)


def p99(times):
    known = sorted(time for time in times if time is not None)
    return known[ceil(0.99 * len(known)) - 1] if known else None


@pytest.mark.exhaustive
async def test_chromium_shows_the_figures_of_stats_and_of_sql(database):
    async with Store(database) as store, serving(app_of(store)) as url, browser() as page:
        await store.import_(requests(75, timedelta(minutes=20)))
        keys = {"model": "coalesce(requested_model, model)", "owner": "owner", "author": "author"}
        for by, key in keys.items():
            await page.open(f"{url}/console/charts?by={by}")
            nameless = "Unknown model" if by == "model" else f"No {by}"
            cells = {
                None if name == nameless else name: rest
                for name, *rest in await page.evaluate(ROWS % "#groups")
            }
            stats = {row.key: row for row in await store.stats(by)}
            of_turns = "FROM messages WHERE response_id IS NOT NULL"
            times = await sql(database, f"SELECT {key}, time_to_first_text, duration {of_turns}")
            sums = await sql(
                database,
                f"SELECT {key}, count(*), count(*) FILTER (WHERE finish_reason = 'error'), sum(input_tokens),"
                f" sum(output_tokens), sum(cost), sum(calls), sum(invalid_calls), count(*) - count(cost)"
                f" {of_turns} GROUP BY 1",
            )
            assert cells.keys() == stats.keys() == {row[0] for row in sums}
            assert len(cells) == 3
            for name, *figures, unpriced in sums:
                figures += [p99(row[column] for row in times if row[0] == name) for column in (1, 2)]
                fields = (
                    "turns errors input_tokens output_tokens cost calls invalid_calls ttft_p99 duration_p99"
                )
                assert [getattr(stats[name], field) for field in fields.split()] == pytest.approx(figures)
                assert [read(cell)[0] for cell in cells[name]] == pytest.approx(figures, abs=1e-6)
                assert read(cells[name][4])[1] == (unpriced if figures[4] is not None else 0)

        [totals] = await sql(
            database,
            "SELECT count(*), count(*) FILTER (WHERE finish_reason = 'error'), sum(input_tokens),"
            f" sum(output_tokens), sum(cost) {of_turns}",
        )
        shown = [read(text.strip())[0] for text in await page.texts(".totals dd")]
        assert shown == pytest.approx(list(totals), abs=1e-6)
        hours = [
            (row.key, row.turns, row.errors, row.cost, row.ttft_p50) for row in await store.stats("hour")
        ]
        periods = await page.evaluate(ROWS % ".periods")
        assert len(periods) == len(hours) == 26
        for row, (hour, *figures) in zip(periods, hours, strict=True):
            assert row[0] == hour
            assert [read(row[column])[0] for column in (1, 2, 5, 6)] == pytest.approx(figures, abs=1e-6)

        await page.click("a:has-text('By tool')")
        await page.wait_for("th:has-text('Results')")
        expected = await sql(
            database,
            "SELECT c.name, count(*), count(*) FILTER (WHERE r.call_failed), max(r.call_duration)"
            " FROM tool_calls c JOIN messages r ON r.session_id = c.session_id AND r.call_id = c.id"
            " GROUP BY 1 ORDER BY 1",
        )
        assert [
            (row.key, row.calls, row.errors, row.duration_p99) for row in await store.stats("tool")
        ] == expected
        rows = sorted(await page.evaluate(ROWS % "#groups"))
        assert [(row[0], *(read(row[column])[0] for column in (1, 4, 6))) for row in rows] == expected
        assert await page.errors() == []


async def test_either_name_of_a_model_finds_its_failures(store, client):
    await store.import_(requests(67, timedelta(seconds=1)))
    for name in ("gpt-4o", "gpt-4o-2024-08-06"):
        charts = await client.get(f"/console/charts?model={name}")
        assert "gpt-4o 13.4%" in words(charts)
        assert (await client.get(link(charts, "has=error"))).text.count("Slow down.") == 9
    # 1,001 tokens in at $2.50 a million, and 7 out at $10.
    for path in ("turns?text=s1", "session?id=s1"):
        assert re.search(
            r"gpt-4o → gpt-4o-2024-08-06.*\$0.00257[23] ", words(await client.get(f"/console/{path}"))
        )
    assert "Tokens unknown Cost unknown" in words(await client.get("/console/session?id=s0"))


@pytest.mark.parametrize(
    ("minutes", "unit", "starts"),
    [
        (2, "minute", ["0.00%", "40.00%", "80.00%"]),
        (120, "hour", ["0.00%", "40.00%", "80.00%"]),
        (4 * 1440, "day", ["0.00%", "44.44%", "88.89%"]),
        (99 * 1440, "day", ["0.00%", "99.00%"]),
    ],
)
async def test_charts_over_time_choose_a_unit_and_keep_the_gaps(store, client, minutes, unit, starts):
    await store.import_(requests(3, timedelta(minutes=minutes)))
    page = await client.get("/console/charts")
    assert all(f"{title} by {unit}" in page.text for title in ("TTFT", "Errors", "Cost"))
    assert re.findall(r'class="slot" x="(.*?)"', page.text) == starts * 3
    assert "Turns 3 Failed 1" in words(page)
    assert ("oldest days are not drawn" in page.text) == (len(starts) < 3)


@pytest.mark.parametrize(
    ("cost", "text"),
    [
        (None, "unknown"),
        (0, "$0.00"),
        (1e-8, "<$0.000001"),
        (0.00042, "$0.00042"),
        (0.5, "$0.50"),
        (1234.567, "$1,234.57"),
    ],
)
def test_a_cost_is_never_rounded_to_nothing(cost, text):
    assert dollars(cost) == text


async def test_every_page_works_on_a_database_of_the_first_release(database):
    async with Store(await restored(RELEASED / "0.1", database)) as store, visiting(store) as client:
        *_, first = await store.turns()
        of_run = f"session=session&run={first.run_id}"
        paths = [
            *(
                "?feedback=up&archived=false",
                "?text=a",
                "runs",
                "turns",
                "turns?text=a&missing=author",
                "charts",
            ),
            *(f"charts?by={group}" for group in ("owner", "author", "tool")),
            *(f"{page}?{of_run}" for page in ("run", "raw")),
            *(f"session?id=session&{word}={first.run_id}" for word in ("from", "at", "before")),
            f"find?id={first.message.message_id}",
            f"live?{of_run}&first=0",
        ]
        for path in paths:
            assert (await client.get(f"/console/{path}")).status_code == 200, path
        assert "Cost unknown" in words(await client.get("/console/charts"))
        assert first.message.response_id in (await client.get("/console/session?id=session")).text
