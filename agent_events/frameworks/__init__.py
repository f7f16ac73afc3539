"""Adapters that serve a framework's agent as it is. None imports its framework until it is used.

Our store is the truth about a conversation. A framework also keeps things that our history does not hold,
such as a summary, a provider's item ids or the place where a graph paused. So each run works in three stages:

1. Load the framework's own memory from the branch's checkpoints. An edit or a regenerate goes back to an
   earlier checkpoint, which is all that a fork takes.
2. Add the messages that came after that checkpoint, each call with a result. Usually that is the user's new
   message, and the results of a round of tools that was cut. Where there is no checkpoint, as on a provider
   route, it is the whole history.
3. Run the agent. Between its steps, store what changed in its memory as the next checkpoint.

`Conversation` holds what these stages share, and each adapter translates to and from its framework.
"""
