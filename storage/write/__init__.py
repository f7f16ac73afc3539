"""Writes live runs to the database.

Theory of operation
-------------------
A session's **log** holds its events other than deltas. **`seq`** numbers them from 1, across runs. Deltas
go to the **journal**, merged into a few rows a second, so that other processes can follow a turn and a
crash loses little of it. A journal row's place is the `seq` before it and then its **tick**, which counts
the rows of one run. The commit that stores a turn's final deletes that turn's journal. If the turn's parts
showed among other events, the final keeps their **part order**, from which `storage.follow` restores the
live order.

A run begins with a **claim** (claims.py): it inserts its row, and a unique index allows one live run a
session. The row has a **lease**, a random id with a time of expiry. Every write names the lease and renews
it, so a worker that has lost it can write no more. Any store takes the lease from a run whose worker is
silent or has died, and turns its journal into failed finals (recovery.py). If the run has a **continuation**,
it then waits for another worker, whose claim gives it a new lease. Otherwise it is closed. A worker that
shuts down gives up its leases the same way. The commit that ends a run also adds its jobs (endings.py).

Each live run has a `RunWriter` (run_writer.py), which keeps what is not yet confirmed in `Pending`
(pending.py) and puts itself in the `WriteQueue` (queue.py): at once when something waits for a commit, and
else after `flush_interval`. The one `Writer` (writer.py) takes all runs that are due, and stores them in
one transaction (batch.py). So the busier the process, the more runs share a commit. After a commit
for which several runs waited, it leaves up to 20 ms until the next starts, to let more gather.

A short run takes two commits. The first has the claim and the input, which is worked out beforehand from
the session as we last saw it (session_cache.py). If the session has changed since, only the claim is
stored, and the input follows. The second has the last final and the run's end.

An event is recorded without the bytes of its files (see `storage.files`). A run that has new ones sits out
the commits until they are stored (supplier.py).

A failed commit is retried, and may have landed unseen, so a retry first reads how far the run is stored.
When a run has waited too long, its subscribers are told that it failed, and its unconfirmed events are
rewritten to say so. They are still stored if the database comes back.

While a turn is stored, it takes about three times its size in memory, and the worker's other runs wait to
start or end.
"""
