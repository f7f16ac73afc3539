"""Several official AG-UI clients on one thread, with `history="server"`, whatever they do in whatever order.

No turn leaves the branch except by an edit or a regenerate, no action runs twice, and a client that reads a
stream to its end holds what a new client would restore.
"""

import asyncio
import sqlite3
import tempfile
from collections import Counter
from contextlib import AsyncExitStack, closing
from itertools import count
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from agent_events.events import Activity, Interrupt, StateSnapshot, ToolResult
from agent_events.server import App
from agent_events.service import known_lists
from tests.support.node import OLD_AG_UI_CLIENT, ask
from tests.support.serving import serving
from tests.support.turns import call, chunk

CLIENTS = {"a": "@ag-ui/client", "b": "@ag-ui/client", "old": OLD_AG_UI_CLIENT, "judge": "@ag-ui/client"}
tabs = st.sampled_from(["a", "b", "old"])
orders = st.sampled_from(["say", "think", "paint", "pay", "fail"])
drops = st.one_of(st.none(), st.none(), st.integers(1, 9))


class Tabs(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.runner, self.stack, self.numbers = asyncio.Runner(), AsyncExitStack(), count()
        self.folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
        self.held, self.history, self.payments = {}, [], Counter()
        self.stalled = None
        """While a run hangs in mid-answer, the event that lets it go on."""

    # The server

    async def agent(self, run):
        """Does what the last user message says, or carries on after a result or an answer."""
        for interrupt, answer in run.answers:
            if not answer.cancelled:
                self.payments[interrupt.interrupt_id] += 1
                await run.publish(ToolResult(call_id=interrupt.call_id, output="Paid."))
        last, number = run.history[-1], next(self.numbers)
        order = last.text.split()[0] if last.role == "user" else "say"
        if order == "think":
            await run.publish(Activity(activity_type="plan", content={"number": number}))
            await run.publish(StateSnapshot(state={"number": number}))
        final = await run.turn(self.model(order, number))
        if order == "pay":
            await run.publish(Interrupt(reason="tool_call", call_id=final.calls[0].call_id))

    async def model(self, order, number):
        if order in ("think", "stall"):
            yield chunk(reasoning="Hm.")
        yield chunk(content="Answer ")
        if order in ("paint", "pay", "stall"):
            yield call('{"n":', order, f"call_{number}")
        if order == "stall" and self.stalled:
            yield chunk(content="stalls ")
            await self.stalled.wait()
        yield chunk(content=str(number))
        if order in ("paint", "pay", "stall"):
            yield call("1}")
        if order != "fail":
            yield chunk("stop")

    async def start_worker(self, db):
        self.db, self.app = db, App(self.agent, db, history="server", drain_seconds=0, routes=["ag-ui"])
        self.worker = self.app.lifespan()
        await self.worker.__aenter__()

    async def stop_worker(self):
        await self.worker.__aexit__(None, None, None)

    async def serve(self):
        async def latest_worker(scope, receive, send):
            await self.app(scope, receive, send)

        await self.start_worker(self.folder / "first.db")
        self.stack.push_async_callback(self.stop_worker)
        self.url = await self.stack.enter_async_context(
            serving(latest_worker, lifespan="off", interface="asgi3")
        )

    # The clients

    def wait(self, work):
        async def limited():
            async with asyncio.timeout(60):
                return await work

        return self.runner.run(limited())

    def act(self, tab, **job):
        job |= {"tab": tab, "client": CLIENTS[tab], "url": self.url, "thread": "t"}
        seen = self.held[tab] = self.wait(asyncio.to_thread(ask, "tabs.mjs", job))
        assert seen["warnings"] == []
        if seen["error"]:  # only an approval of what another tab has cancelled is refused
            late = [each["interruptId"] for each in job["run"]["resume"] if each["status"] == "resolved"]
            assert "was cancelled" in seen["error"]
            assert not all(self.payments[each] for each in late)
            return self.act(tab, reload=True)
        assert seen["ending"] or job.get("dropAfter") or not ("run" in job or "reload" in job)
        return seen

    def post(self, tab, *, cuts_at=None, approves=False, **job):
        """Runs a tab, and checks the thread. `cuts_at` is the place from which the history may change."""
        # The client refuses to run unless it answers what it was asked.
        status = "resolved" if approves else "cancelled"
        resume = [{"interruptId": each["id"], "status": status} for each in self.held[tab]["interrupts"]]
        seen = self.act(tab, run={"resume": resume}, **job)
        if job.get("dropAfter") != "stalls":
            self.stalled = None
            self.wait(self.app.bus.drain())
        self.check_history(cuts_at)
        if seen["ending"]:
            self.check_agrees(tab)

    def question(self, order, id=None):
        number = next(self.numbers)
        return {"id": id or f"u{number}", "role": "user", "content": f"{order} {number}"}

    def check_history(self, cuts_at=None):
        before = self.history[:cuts_at]
        self.history = [each.message for each in self.wait(self.app.bus.store.history("t", limit=1000))]
        assert self.history[: len(before)] == before
        assert all(message.role != "assistant" or message.type == "llm_response" for message in self.history)
        ids = [getattr(message, "call_id", message.message_id) for message in self.history]
        assert len(set(ids)) == len(ids)
        assert set(self.payments.values()) <= {1}

    def check_agrees(self, tab, *, wholly=False):
        seen, new = self.held[tab], self.act("judge", isNew=True, reload=True)
        assert outline(seen) == outline(new)
        assert seen["state"] == new["state"]
        if wholly:
            assert (seen["messages"], seen["interrupts"]) == (new["messages"], new["interrupts"])

    def position_of(self, message):
        return next((at for at, each in enumerate(self.history) if each.message_id == message["id"]), None)

    def questions_of(self, tab):
        return [(at, each) for at, each in enumerate(self.held[tab]["messages"]) if each["role"] == "user"]

    # What can happen

    @initialize()
    def begin(self):
        self.wait(self.serve())
        for tab in CLIENTS:
            self.act(tab, isNew=True)
        self.send("a", "say", None)

    @rule(tab=tabs, order=orders, drop=drops)
    def send(self, tab, order, drop):
        question = self.question(order)
        self.post(tab, add=[question], dropAfter=drop)
        assert self.position_of(question) is not None

    @rule(tab=tabs, order=orders)
    def send_from_a_blank_client(self, tab, order):
        self.act(tab, isNew=True)
        self.send(tab, order, None)

    @rule(tab=tabs)
    def send_and_leave_in_mid_answer(self, tab):
        self.stalled = asyncio.Event()
        self.post(tab, add=[self.question("stall")], dropAfter="stalls")

    @precondition(lambda self: self.stalled)
    @rule(tab=tabs)
    def reload_in_mid_answer(self, tab):
        self.act(tab, reload=True, dropAfter="stalls")

    @precondition(lambda self: self.stalled)
    @rule()
    def finish_the_answer(self):
        if self.stalled:
            self.stalled.set()
            self.stalled = None
            self.wait(self.app.bus.drain())
            self.check_history()

    @precondition(lambda self: self.stalled)
    @rule()
    def kill_the_worker(self):
        """Gives a new worker the database as it is at this instant, with the old one's lease run out."""
        image = self.folder / f"{next(self.numbers)}.db"
        with closing(sqlite3.connect(self.db)) as live, closing(sqlite3.connect(image)) as copy, copy:
            live.backup(copy)
            copy.execute("UPDATE runs SET lease_expires = 0 WHERE outcome IS NULL")
        self.wait(self.stop_worker())
        self.wait(self.start_worker(image))
        self.stalled = None
        assert self.act("judge", isNew=True, reload=True)["ending"]["code"] == "worker_lost"
        self.check_history()

    @rule(tab=tabs, is_new=st.booleans())
    def reload(self, tab, is_new):
        self.finish_the_answer()
        self.act(tab, isNew=is_new, reload=True)
        self.check_agrees(tab, wholly=True)

    @rule(tab=tabs, which=st.integers(0, 9), order=st.one_of(st.none(), orders), drop=drops)
    def edit_or_regenerate(self, tab, which, order, drop):
        if not (questions := self.questions_of(tab)):
            return
        at, question = questions[which % len(questions)]
        if (position := self.position_of(question)) is None:  # another tab's edit has cut it off
            self.finish_the_answer()
        if order:
            question = self.question(order, question["id"])
        elif question["content"].startswith("stall"):
            self.finish_the_answer()
        self.post(tab, keep=at, add=[question], cuts_at=position, dropAfter=drop)

    @rule(tab=tabs, drop=drops)
    def approve_or_give_results(self, tab, drop):
        self.finish_the_answer()
        messages = self.held[tab]["messages"]
        answered = {message.get("toolCallId") for message in messages}
        results = [
            {
                "id": f"r{next(self.numbers)}",
                "role": "tool",
                "toolCallId": each["id"],
                "content": f"By {tab}.",
            }
            for message in messages
            for each in message.get("toolCalls", ())
            if each["id"] not in answered and each["function"]["name"] == "paint"
        ]
        if results or self.held[tab]["interrupts"]:
            self.post(tab, add=results, approves=True, dropAfter=drop)

    def teardown(self):
        with self.runner:
            try:
                for tab in self.held.keys() - {"judge"}:
                    self.reload(tab, is_new=False)
            finally:
                self.wait(self.stack.aclose())


def outline(seen):
    """What a user sees of the messages. A client's own copy of one may differ in its metadata."""
    return [
        (each["id"], each["role"], each["content"], [one["function"] for one in each.get("toolCalls", ())])
        for each in seen["messages"]
    ]


@pytest.mark.parametrize("examples", [2, pytest.param(30, marks=pytest.mark.exhaustive)])
def test_no_client_loses_a_turn_and_all_end_with_the_same_messages(examples, monkeypatch):
    monkeypatch.setattr(known_lists, "_SHORTEST_LIST", 0)
    run_state_machine_as_test(
        Tabs, settings=settings(max_examples=examples, stateful_step_count=15, phases=[Phase.generate])
    )
