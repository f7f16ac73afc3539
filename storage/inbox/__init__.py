"""The database as a queue: messages that wait for their thread, and jobs that wait for a worker.

Theory of operation
-------------------
A **waiting message** (messages.py) is a row of its session, with the id of the run that it will get. The
commit that stores that run's input deletes the row, so a message runs once. All changes to a session's
waiting messages hold the session's lock.

A **job** (jobs.py) is work that is due at some time. A worker takes one by naming itself its holder and
moving that time one lease ahead. So the job of a worker that dies falls due again by itself, as does one that
failed. A job is deleted once it is done, and so it is done at least once.

Workers poll only the jobs. A session has at most one job of the kind `advance`, which asks a worker to look
at it. Whatever may give a session work writes that job in its own transaction: a new message, the end of a
run, or a run that loses its worker. So messages that wait behind a run or a question cost nothing.
"""
