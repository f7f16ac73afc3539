"""The source `a2a`.

- An artifact that is replaced adds only what is new, and one that is rewritten becomes a second turn.
- Status messages between artifacts are one turn, since agents stream their answers there too. An artifact or
  a last message that repeats them is not taken again.
- A data part becomes `Data`, unless it has ADK's marks for a call or a result.
- `input-required` leaves the task's unanswered calls to the client. With none, it and `auth-required` become
  an interrupt, which a plain message also answers.
- `rejected` is a failure with the code `agent_refused`.
"""
