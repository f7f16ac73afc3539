"""Where a served graph's checkpoints are kept.

Each run gives the graph a `Thread`, a checkpointer of ours. It tells the run of every superstep, and shows
the graph only the checkpoints of the thread's current branch. A graph with a durable checkpointer keeps its
state there, and our checkpoints have the ids. Any other keeps it in our checkpoints.
"""

from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver

from agent_events.frameworks.langgraph.checkpointers.durable import DurableThread
from agent_events.frameworks.langgraph.checkpointers.stored import StoredThread
from agent_events.frameworks.langgraph.checkpointers.thread import Thread
from agent_events.frameworks.shared.conversation import Conversation


async def open_thread(graph: Any, conversation: Conversation) -> Thread:
    saver = durable_saver(graph)
    if saver is not None and conversation.run.keeps_checkpoints:
        return await DurableThread.open(saver, conversation)
    own = graph.checkpointer
    return StoredThread(own.serde if isinstance(own, BaseCheckpointSaver) else None, conversation)


def durable_saver(graph: Any) -> Any:
    """Returns the graph's checkpointer, unless it has none or one that only lasts as long as the process."""
    own = graph.checkpointer
    return own if isinstance(own, BaseCheckpointSaver) and type(own) is not InMemorySaver else None
