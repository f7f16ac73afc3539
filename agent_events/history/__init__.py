"""A session's history: its reducer, and how a client's messages meet it. Nothing here does I/O.

Theory of operation
-------------------
A session's log is a tree, which `SessionState` folds into the current branch. Nothing is ever taken out of
it: a run that goes back only starts another branch.

Every request is the same thing: a place in that tree, and messages to add there. `Reconciler` finds both
while the run holds the session, always in these steps.

1. Read the messages as the session knows them. A copy of a revised message stands for its replacement.
2. Find the place. A list that is the whole conversation goes on from where it parts from the session. Any
   other goes on from the end of the branch, unless it asks to go back (`places`).
3. Pick what to add. All the rest of a whole list is new. Of another, it is what the session lacks and the
   sender may say (`additions`).
4. Settle the answers and the state, which follow the branch. A request that adds nothing and asks for nothing
   was sent before, and starts no run.

Two messages say the same if they have the same `fingerprint`. A chat UI's messages have ids, so they are
compared one by one (`comparison`). A provider's protocol has none, so there the fingerprints are chained into
a hash, which each run stores and by which a later request finds its place (`conversation`).

A request that cannot go on in its session starts a fork: a new session that stores the whole history which
its run is given. `forked_from` is only a label, so a fork needs nothing of its origin.
"""
