"""Managing sessions without a run: titles, edits, branches and feedback."""

import json
from random import Random

import pytest

from agent_events import ConflictError, NotFoundError
from agent_events.events import Answer, InputMessage, Interrupt, RunEnd, RunStart, StateSnapshot, as_input
from agent_events.history.session_state import SessionState
from agent_events.parts import Text
from agent_events.storage import Store
from agent_events.storage.db.titles import title_of
from tests.storage.tools import collect, final, say, sql

MARKED = "SELECT seq FROM messages WHERE on_branch UNION SELECT seq FROM run_events WHERE on_branch"


def export_lines(session_id, events, after=0, second=0):
    head = {"v": 1, "session_id": session_id, "owner": "ann", "at": f"2026-01-01T00:00:0{second}Z"}
    return [
        json.dumps(head | {"seq": seq, "event": event.model_dump(mode="json")})
        for seq, event in enumerate(events, after + 1)
    ]


def user(*texts, **fields):
    return InputMessage(parts=tuple(Text(text=text) for text in texts), **fields)


async def texts(store, session_id="s"):
    return [stored.message.text for stored in await store.history(session_id)]


@pytest.mark.parametrize(
    ("messages", "title"),
    [
        ([user("<system-reminder>\nRules\n</system-reminder>\n", "Fix the bug")], "Fix the bug"),
        ([user("Fix it<system-reminder>a</system-reminder><system-reminder>b</system-reminder>")], "Fix it"),
        ([user("<environment_context>\n<cwd>/</cwd>\n</environment_context>"), user("Hi")], "Hi"),
        ([user("# AGENTS.md instructions for /a\n\n<INSTRUCTIONS>x</INSTRUCTIONS>"), user("Hi")], "Hi"),
        ([user("Look it up", subagent_id="a"), user("Be kind", role="system"), user("Hi")], "Hi"),
        ([user("<b>Hi</b>, is <my-tag>a</my-tag> valid?")], "<b>Hi</b>, is <my-tag>a</my-tag> valid?"),
        ([user("<my-tag> lacks </p>")], "<my-tag> lacks </p>"),
        ([user("Generate a title for this conversation:\n"), user("Hi")], "Hi"),
        ([user(" \n")], None),
    ],
)
def test_a_title_is_what_the_user_typed(messages, title):
    assert title_of(messages) == title


async def test_a_session_is_renamed_archived_and_given_metadata(store, bus):
    await say(bus, "s", Interrupt(interrupt_id="i", reason="approval"), owner="ann")
    await say(bus, "other")
    before = await store.session("s")
    await store.update_session("s", owner="ann", title=" Été ", metadata={"folder": "é\0"})
    changed = await store.update_session("s", archived=True)
    edits = {"title": "Été", "archived": True, "metadata": {"folder": "é\0"}}
    assert changed == before.model_copy(update=edits) == await store.update_session("s")
    for filters, expected in [({}, 2), ({"archived": True}, 1), ({"archived": False, "text": "ete"}, 0)]:
        assert len(await store.sessions(**filters)) == expected
    async with bus.run("s", [Answer(interrupt_id="i"), user("More")]) as run:
        assert len(run.answers) == 1
        await store.update_session("s", metadata={})
    (found,) = await store.sessions(text="ete")
    assert (found.title, found.metadata) == ("Été", {})
    with pytest.raises(NotFoundError):
        await store.update_session("s", owner="bob", title="Mine")


@pytest.mark.parametrize(
    "edit",
    [
        *({"title": title} for title in (" ", "x" * 256, 1)),
        {"archived": "yes"},
        *({"metadata": metadata} for metadata in ([], {"a": "x" * 20_000}, {"a": object()})),
    ],
)
async def test_a_bad_edit_is_refused(edit):
    with pytest.raises(ValueError, match=f"(?i){next(iter(edit))}"):
        await Store(":memory:").update_session("s", **edit)


async def test_feedback_is_given_changed_listed_and_taken_back(store, bus):
    await say(bus, "s", final(message_id="good"), final(message_id="bad"), final(), owner="ann")
    await say(bus, "other", final(message_id="good"))
    await store.set_feedback("s", "good", -1, "Too short", owner="ann")
    await store.set_feedback("s", "bad", -1, "Wrong")
    assert (await store.set_feedback("s", "good", 1)).feedback.comment is None
    given = [
        (each.message.message_id, each.feedback.score, each.feedback.comment)
        for each in await store.feedback()
    ]
    assert given == [("good", 1, None), ("bad", -1, "Wrong")]
    assert len(await store.feedback(session_id="s", score=-1, owner="ann")) == 1
    assert not await store.feedback(owner="bob")
    assert [turn.message.message_id for turn in await store.turns(feedback=-1)] == ["bad"]
    assert [session.id for session in await store.sessions(feedback="any")] == ["s"]
    await store.set_feedback("s", "bad", None)
    assert not await store.sessions(feedback=-1)
    for arguments, owner in [(("s", "nope", 1), None), (("s", "good", 1), "bob")]:
        with pytest.raises(NotFoundError):
            await store.set_feedback(*arguments, owner=owner)
    for score, comment in [(0, None), (True, None), ("1", None), (1, "x" * 10_001), (None, "Why")]:
        with pytest.raises(ValueError, match=r"score|comment"):
            await store.set_feedback("s", "good", score, comment)


@pytest.fixture
async def branched(bus):
    """A first branch that waits for an approval, and a second that an edit began."""
    first, answer = user("a"), final("A")
    await say(bus, "s", answer, input=first, run_id="1", owner="ann")
    helper = final("Notes", subagent_id="helper")
    waiting = Interrupt(interrupt_id="i", reason="approval")
    await say(bus, "s", helper, final("B"), StateSnapshot(state="b"), waiting, input="b", run_id="2")
    await say(bus, "s", final("C"), input=[first, answer, user("c")], history="client", run_id="3")


async def test_a_switch_brings_a_branch_back_with_its_state_and_approval(store, bus, branched):
    def described(branches):
        return [(each.id, each.is_current, each.messages, each.title, each.outcome) for each in branches]

    assert described(await store.branches("s")) == [
        ("2", False, 4, "b", "input_required"),
        ("3", True, 4, "c", "completed"),
    ]
    for _ in range(2):
        await store.switch_branch("s", "2", owner="ann")
    assert len(await store.runs()) == 4
    assert [(each.id, each.is_current) for each in await store.branches("s")] == [("2", True), ("3", False)]
    assert await texts(store) == ["a", "A", "b", "B"]
    assert (await store.session("s")).status == "input_required"
    async with bus.run("s", Answer(interrupt_id="i"), run_id="4") as run:
        assert (run.state, len(run.answers), len(run.history)) == ("b", 1, 4)
        await store.switch_branch("s", "2")
        with pytest.raises(ConflictError, match="active run"):
            await store.switch_branch("s", "3")
    await store.switch_branch("s", "3")
    assert await texts(store) == ["a", "A", "c", "C"]
    await store.switch_branch("s", "2")  # an id from before the branch grew
    assert [(each.id, each.is_current) for each in await store.branches("s")] == [("4", True), ("3", False)]
    for branch_id, owner in [("nope", None), ("3", "bob")]:
        with pytest.raises(NotFoundError):
            await store.switch_branch("s", branch_id, owner=owner)


async def test_rows_are_on_the_branch_as_the_reducer_says_also_after_an_import(store, database, branched):
    async def check(subagent_is_on_branch):
        state = SessionState()
        for event in await collect(store.replay("s")):
            state.apply(event)
        assert sorted(await sql(database, MARKED)) == [(seq,) for seq, _ in state.branch()]
        (helper,) = (turn for turn in await store.turns() if turn.message.subagent_id)
        assert helper.on_branch == subagent_is_on_branch

    await check(False)
    await store.switch_branch("s", "2")
    await check(True)
    lines = await collect(store.export())
    await store.delete("s")
    await store.import_(lines)
    await check(True)
    assert (await store.session("s")).turns == 4


async def test_an_export_carries_edits_and_the_later_ones_win(store, bus, tmp_path):
    await say(bus, "s", final(message_id="m"))
    await store.update_session("s", title="Old", archived=True, metadata={"a": 1})
    await store.set_feedback("s", "m", -1, "No")
    old = await collect(store.export())
    async with Store(tmp_path / "copy.db") as copy:
        await copy.import_(old)
        assert await collect(copy.export()) == old
        assert (await copy.session("s")).archived
        await store.update_session("s", title="New")
        await store.set_feedback("s", "m", None)
        assert await copy.import_([*await collect(store.export()), *old]) == 0
        assert ((await copy.session("s")).title, (await copy.feedback()).items) == ("New", [])


async def test_runs_are_found_by_history_hash_and_a_fork_names_its_origin(store):
    def lines(session_id, history_hash, second, **start):
        events = [RunStart(run_id="r", **start), RunEnd(outcome="completed", history_hash=history_hash)]
        return export_lines(session_id, events, second=second)

    await store.import_([*lines("a", "x", 1), *lines("b", "y", 2, forked_from="a"), *lines("c", "z", 3)])
    found = await store.runs(history_hash=["x", "y", *map(str, range(10_000))], owner="ann")
    assert [(run.session_id, run.history_hash) for run in found] == [("b", "y"), ("a", "x")]
    assert not await store.runs(history_hash=[])
    assert [session.forked_from for session in await store.sessions()] == [None, "a", None]


@pytest.mark.parametrize("steps", [[1] * 40, [25, 15]], ids=["a run at a time", "many at once"])
async def test_any_edits_and_switches_mark_what_the_reducer_keeps(store, database, steps):
    random, state, runs = Random(1), SessionState(), []
    for number in range(sum(steps)):
        kept = random.randint(0, len(state.history)) if random.random() < 0.4 else None
        parent = str(random.randrange(number)) if number > 30 and random.random() < 0.2 else None
        kinds = [user("?"), final(), final(subagent_id="helper"), StateSnapshot(state=number)]
        events = random.choices(kinds, k=random.randint(0, 5))
        inputs = random.randint(0, len(events))
        start = RunStart(run_id=str(number), kept_messages=kept, parent_run_id=parent)
        events = [start, *as_input(events[:inputs]), *events[inputs:], RunEnd(outcome="completed")]
        lines = export_lines("s", events, state.seq)
        for event in events:
            state.apply(event)
        runs.append((lines, [(seq,) for seq, _ in state.branch()]))
    for step in steps:
        added, runs = runs[:step], runs[step:]
        await store.import_(line for lines, _ in added for line in lines)
        assert sorted(await sql(database, MARKED)) == added[-1][1]
