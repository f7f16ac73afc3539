"""Taps in forked processes, and taps that only the garbage collector finds."""

import gc
import queue
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing

import pytest

from agent_events import EventBus, tap
from agent_events.storage.db import event_rows
from agent_events.testing import Script

PROGRAM = """
import multiprocessing, os, sys, threading, time
from agent_events import EventBus, tap
from agent_events.testing import Script

def turn(session):
    list(tap(Script().text("x").chunks(), db="s.db", session=session))

context = multiprocessing.get_context("fork")
turn("parent")
"""
OUTLIVES_ITS_PARENT = """
parent, (reading, writing) = os.getpid(), os.pipe()
if os.fork():
    os.read(reading, 1)
    sys.exit()
turn("child-0")
os.write(writing, b"!")
while os.getppid() == parent:
    time.sleep(0.01)
for number in range(1, 21):
    turn(f"child-{number}")
"""
FORKS_BESIDE_A_THREAD = """
def keep_tapping():
    while not done.is_set():
        turn(None)

done = threading.Event()
thread = threading.Thread(target=keep_tapping)
thread.start()
try:
    for number in range(21):
        child = context.Process(target=turn, args=[f"child-{number}"], daemon=True)
        child.start()
        child.join(60)
        assert child.exitcode == 0, child.exitcode
finally:
    done.set()
"""


def rows(database, query):
    with closing(sqlite3.connect(database)) as connection:
        return connection.execute(query).fetchall()


@pytest.mark.skipif(sys.platform != "linux", reason="Only there is it safe to fork with threads.")
@pytest.mark.parametrize(
    "story",
    [OUTLIVES_ITS_PARENT, pytest.param(FORKS_BESIDE_A_THREAD, marks=pytest.mark.exhaustive)],
    ids=["orphan", "thread"],
)
def test_what_a_child_taps_is_stored(tmp_path, story):
    # The output's pipes close only when the children have ended too.
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM + story], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    query = "select count(*) from sessions where id like 'child-%' and status = 'completed'"
    assert rows(tmp_path / "s.db", query) == [(21,)]


@pytest.mark.parametrize("generation", [2, 0], ids=["in the cycle", "older than the cycle"])
def test_a_tap_that_is_collected_on_the_writers_thread_is_cancelled_and_harms_no_other(
    tmp_path, monkeypatch, generation
):
    database, chunks, append = tmp_path / "s.db", Script().text("a", "b").chunks(), event_rows.append_rows
    freed = []

    def collect_and_append(*arguments):
        freed.append(gc.collect(generation))
        return append(*arguments)

    gc.disable()
    try:
        dropped = tap(iter(chunks), db=database, session="dropped")
        next(dropped)
        gc.collect(0)
        cycle = [dropped]
        cycle.append(cycle)
        del cycle, dropped
        monkeypatch.setattr(event_rows, "append_rows", collect_and_append)
        list(tap(chunks, db=database, session="healthy"))
    finally:
        gc.enable()
    assert any(freed)
    expected, deadline = [("dropped", "cancelled"), ("healthy", "completed")], time.monotonic() + 60
    while (found := rows(database, "select id, status from sessions order by id")) != expected:
        assert time.monotonic() < deadline, found
        time.sleep(0.01)


def test_a_tap_that_is_collected_on_its_own_thread_waits_for_nothing():
    """The collector may have interrupted code that holds a lock which the background loop needs."""
    has_collected, waits, bus = threading.Event(), queue.Queue(), EventBus()
    bus.subscribe(lambda run, event: event.type == "run_end" and waits.put(has_collected.wait(10)))
    dropped = tap(iter(Script().text("a", "b").chunks()), bus=bus)
    next(dropped)
    gc.collect(0)
    cycle = [dropped]
    cycle.append(cycle)
    del cycle, dropped
    gc.collect(0)
    has_collected.set()
    gc.collect()
    assert waits.get(timeout=60)
