"""The source `ag-ui`.

Every event of 1.0 is read, as are chunks, the older `THINKING_*` events and LangGraph's `on_interrupt`. `RAW`
events are not kept.

- A turn lasts until one of its calls is answered or a new answer begins. Text that follows an unanswered call
  joins that call's turn, so a server that splits a mixed turn still gives one message.
- Reasoning waits up to a second for the id of its answer. After that it streams, and the turn gets an id of
  ours. The remote still gets its own id back.
- A `MESSAGES_SNAPSHOT` adds only what no event has brought since the user's last message. It cannot remove or
  rewrite what was sent.
- CopilotKit's placeholder result, `Forwarded to client`, is dropped, so the call waits for the client's real
  one.
- AG-UI counts tokens by run and model. The last turn gets the last model's, and each other model gets a
  hidden turn.
"""
