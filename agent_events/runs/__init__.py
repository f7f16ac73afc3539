"""The bus, runs and sessions.

Theory of operation
-------------------
A session is a log of events. `SessionState` (session_state.py) is the one reducer of that log: it gives the
history, the state and the open questions of the current branch. A run, the store's cache and every reload
use it, so they cannot disagree.

A run adds to the log, in three steps:

1. It claims its session from the bus and the store. A reconciler (reconcile.py) compares what the client sent
   with the `SessionState`, and says what is new and where the branch goes on. The store commits that with
   the claim, so it may ask twice: for the session as it last saw it, and for the real one.
2. The agent works. Every event enters through `RunState.accept` (run_state.py), whether it comes from
   `Run.turn`, `Run.publish` or a tap. `RunState` does no I/O. It applies the filters, keeps the session's
   state up to date, and is the only code that makes the run's `RunEnd`.
3. `Publisher` (publisher.py) takes what `RunState` lets through, a batch at a time and without waiting. It
   gives each event to the store, and then to the subscribers in the same order. A finished turn, a result, an
   interrupt and the run's end wait for their commit first.

Steps 2 and 3 hold no `await`, so a cancellation can never fall between two events of a batch, or between
storing an event and announcing it. `Lifecycle` (lifecycle.py) drives these steps and owns the task, and
`Run` (run.py) is the agent's handle.

A server may suspend the agent, and call it again on the same run (controls.py): here, to take a message
that steers, or on another worker. The run then has no end in between. Before the second call, the run ties
up what the first left open (loose_ends.py).
"""
