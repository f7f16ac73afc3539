"""What stands between the routes and the store or the agent.

Theory of operation
-------------------
A worker has one `Service` (service.py), which holds the agent, the bus, the store and the caches. Each
request gets one `Client` (client.py), and a route gets nothing else. So no route can forget a rule:

- **Scope.** Every call of the store names the caller's scope, so another owner's thread does not exist.
- **Bounds and filters.** A body comes in through `Client.body`, and all its text passes the filters before
  the agent, an upstream or the store gets it.
- **Views and marks.** Every event goes out through a `Viewer`, whether it is live (live.py), stored
  (threads.py) or cached (reader.py).

`Audience` (audience.py) is the one home of those rules, and the other modules of this folder build on it.

Not every run has a request. The `Scheduler` (scheduler.py) takes jobs from the database, and the `Runner`
(runner.py) starts what they call for: a waiting message (waiting.py), or a run that has lost its worker.
"""
