"""Publishes each message of a graph once, as a turn or a result.

A graph reports one message several times: as chunks, in its node's update and in each later state.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from agent_events.events import Failure, LlmResponse, Message, Revision
from agent_events.frameworks.langgraph.decoder.frames import (
    Origin,
    as_message,
    call_ids_in,
    fields_of,
    is_message,
    message_writes,
    messages_in,
    unwrapped,
)
from agent_events.frameworks.langgraph.decoder.reply import Reply, private_marks, result_content
from agent_events.frameworks.langgraph.decoder.revisions import Revisions
from agent_events.frameworks.langgraph.decoder.subagents import Subagents
from agent_events.frameworks.shared.decoder import AgentRun, Waiting
from agent_events.reading.turn import Turns
from agent_events.request import tools_by_name

# The prefixes of a model run's id, and of any id that LangChain generates for a message.
_RUN_ID, _AUTO_ID = "lc_run", "lc_"


class OpenReply(NamedTuple):
    """An unfinished reply, and where in the graph it runs."""

    reply: Reply
    graph: str
    step: int
    task: str
    is_streamed: bool


class Transcript:
    """The turns and results that one stream has published, and the replies that are still open."""

    def __init__(self, turns: Turns) -> None:
        self.run = AgentRun(turns)
        self.subagents = Subagents(turns, self.run)
        self.revisions: Revisions = getattr(turns.stream, "revisions", None) or Revisions(())
        self.seen: set[object] = set()
        """The ids of the messages that are published or older than the run, and the keys of ended replies."""
        self.open: dict[object, OpenReply] = {}
        self.starts: dict[object, float] = {}
        """When a request began, by its reply's key, its task or its step."""
        self.by_task: dict[str, list[LlmResponse]] = {}
        self.last_turn: LlmResponse | None = None
        self._turns = turns
        self._aliases: dict[object, object] = {}
        self._answered: set[tuple[str | None, str]] = {(None, each) for each in self.revisions.answered_calls}
        self._streamed: list[LlmResponse] = []
        """The streamed turns that a node may still return again, copied into a new message."""
        self._unnamed: list[Any] = []
        """The messages that nodes wrote with no id. Each comes again once the state has given it one."""
        self._plain_writes: dict[int, Any] = {}

    def skip(self, earlier: Any) -> None:
        """Takes the messages in a value as published."""
        for message in messages_in(earlier):
            if message.id not in self.seen:
                self._is_named_copy(message)
                self.seen.add(message.id)

    def returned_by(self, update: Any, given: Sequence[Any] = ()) -> list[Any]:
        """Lists the messages in a node's update, also dicts and pairs that it was not `given`."""
        written = []
        for write in map(unwrapped, message_writes(update)):
            items = write if isinstance(write, list) else [write]
            is_repeat = id(write) in self._plain_writes
            if all(map(is_message, items)) or is_repeat:
                continue
            if isinstance(write, list):
                self._plain_writes[id(write)] = write
            old = {id(each) for each in given}
            written += [as_message(each) for each in items if id(each) not in old]
        found = list(messages_in(update)) or list(messages_in(fields_of(update)))
        return [*filter(None, written)] or found

    def read_new(self, messages: Iterable[Any], origin: Origin) -> None:
        """Reads the messages after the last human one, since a subgraph returns the whole conversation."""
        listed = list(messages)
        start = max((at + 1 for at, message in enumerate(listed) if message.type == "human"), default=0)
        for message in listed[start:]:
            self.read_message(message, origin)

    def read_message(self, message: Any, origin: Origin) -> None:
        if message.id is not None and message.id in self.seen:
            return
        if message.type == "AIMessageChunk":
            self.read_reply(self._key_of(message.id, origin), message, origin)
        elif message.type == "ai":
            key = self._aliases.get(message.id, message.id)
            if key in self.open or not (self._is_named_copy(message) or self._is_rewrapped(message, origin)):
                self.read_whole(key, message, origin)
                self._unnamed += [message] if message.id is None else []
            self.seen.add(message.id)
        elif message.type == "tool":
            self._read_result(message, origin)

    def read_emitted(self, message: Any, origin: Origin) -> None:
        """Reads a message that a node shows before it ends. It may return a copy of it then."""
        if message.id is None or message.id not in self.seen:
            self.begin(key := object(), origin)
            self.read_whole(key, message, origin)
            self.seen.add(message.id)

    def _is_named_copy(self, message: Any) -> bool:
        """Tells whether this is the state's copy of a message that was published before it had an id."""
        for at, each in enumerate(self._unnamed if message.id else ()):
            if (each.type, each.content) == (message.type, message.content):
                del self._unnamed[at]
                return True
        return False

    def _is_rewrapped(self, message: Any, origin: Origin) -> bool:
        """Tells whether a message is a node's copy of a turn that was already streamed."""
        if "ls_model_type" in origin.metadata:
            return False
        subagent_id, calls = self.subagents.id_of(origin), call_ids_in(message)
        for turn in self._streamed:
            same_calls = calls <= {call.provider_call_id or call.call_id for call in turn.calls}
            if turn.subagent_id == subagent_id and same_calls and turn.text.strip() == message.text.strip():
                self._streamed.remove(turn)
                self.revisions.note_published(message, turn.message_id)
                self._unnamed += [message] if message.id is None else []
                return True
        return False

    def read_whole(self, key: object, message: Any, origin: Origin, *, is_joined: bool = False) -> None:
        """Reads a whole message. If its chunks were already streamed, this only ends the reply."""
        if key is not None and key in self.seen:
            return
        reply = self.open[key].reply if key in self.open else self.begin(key, origin, message)
        if reply.is_empty:
            reply.feed(message, is_joined=is_joined)
        reply.end()
        self.revisions.note_published(message, reply.turn.message_id)
        self.finish_replies()

    def _key_of(self, chunk_id: str | None, origin: Origin) -> object:
        """Returns the key of the reply that a chunk belongs to.

        A reply's id may change in mid-stream, or differ in every chunk.
        """
        if chunk_id in self.open:
            return chunk_id
        if not chunk_id or (chunk_id.startswith(_AUTO_ID) and not chunk_id.startswith(_RUN_ID)):
            return next(iter(self._keys_open_in(origin)), None)
        if chunk_id not in self._aliases and not chunk_id.startswith(_RUN_ID):
            for key in self._keys_open_in(origin):
                if _is_renamed(key, chunk_id):
                    self._aliases[chunk_id] = key
        return self._aliases.get(chunk_id, chunk_id)

    def _keys_open_in(self, origin: Origin) -> list[object]:
        return [
            key for key, each in self.open.items() if each.task == origin.task[2] and not each.reply.ended
        ]

    def read_reply(self, key: object, chunk: Any, origin: Origin) -> None:
        if key is not None and key in self.seen:
            return
        reply = self.open[key].reply if key in self.open else self.begin(key, origin, chunk)
        if not reply.ended:
            reply.feed(chunk)
        # Where the model's run has an event for its end, that ends the reply.
        if reply.ended and origin.parent_ids is None:
            self.finish_replies()

    def begin(self, key: object, origin: Origin, message: Any = None) -> Reply:
        """Opens a reply: at its first message or chunk, or with none when its request starts."""
        graph, step, task = origin.task
        self.finish_replies(lambda other: other.graph == graph and other.step < step)
        subagent_id = self.subagents.enter(origin)
        self.end_subagents(self.subagents.of_call(subagent_id, None))
        start = self._turns.next_start
        if task:  # a step starts when the last one ends, and a node's next request when its last does
            start = self.starts.get(task) or self.starts.setdefault((graph, step), start)
        author = self.subagents.name_of(subagent_id) or (message and message.name) or origin.author
        with self.run.started_at(self.starts.pop(key, start)):
            reply = Reply(self._turns, author, origin.metadata)
        reply.turn.subagent_id = subagent_id
        is_streamed = not message or message.type == "AIMessageChunk" or "ls_model_type" in origin.metadata
        self.open[key] = OpenReply(reply, graph, step, task, is_streamed)
        return reply

    def finish_replies(self, is_over: Callable[[OpenReply], bool] = lambda _: False) -> None:
        """Finishes a node's replies in the order they began, so that a failed try precedes its retry."""
        waiting: set[str] = set()
        for key, each in list(self.open.items()):
            if not (is_over(each) or (each.reply.ended and each.task not in waiting)):
                waiting.add(each.task)
                continue
            del self.open[key]
            self.seen.add(key)
            each.reply.close()
            final = self.run.finish(each.reply.turn)
            self.starts[each.task] = self._turns.next_start
            self.by_task.setdefault(each.task, []).append(final)
            self.revisions.add(final)
            if not final.subagent_id:
                self.last_turn = final
            # What a node makes of a hidden turn is its own answer, which the client must get.
            if each.is_streamed and not is_hidden(final):
                self._streamed.append(final)

    def finish_all(self) -> None:
        """Finishes every reply and subagent, as the stream has ended."""
        for each in self.open.values():
            if self._turns.failure:
                each.reply.turn.fail(self._turns.failure)
            elif self._turns.is_cancelled:
                each.reply.turn.cancel()
        self.finish_replies(lambda _: True)
        self.end_subagents(self.subagents.all())

    def _read_result(self, message: Any, origin: Origin) -> None:
        self.seen.add(message.id)
        graph, step, _ = origin.task
        self.finish_replies(lambda other: other.graph == graph and (other.step < step or not other.task))
        subagent_id, given = self.subagents.enter(origin), message.tool_call_id
        is_waiting = any(each.provider_id == given for each in self.run.waiting(subagent_id))
        if (subagent_id, given) in self._answered and not is_waiting:
            return
        self._answered.add((subagent_id, given))
        call_id = self.run.call_id(given, message.name, origin.author, subagent_id)
        self.end_subagents(self.subagents.of_call(subagent_id, call_id))
        output, files = result_content(message)
        result = self.run.result(
            given,
            message.name,
            output,
            files=files,
            is_error=message.status == "error",
            author=origin.author,
            subagent_id=subagent_id,
            private=private_marks(origin.metadata),
        )
        self.revisions.add(result)
        self.revisions.note_published(message, result.message_id)

    def revise(self, revisions: Iterable[Revision]) -> None:
        for revision in revisions:
            self.run.revise(revision)
            self._streamed = [each for each in self._streamed if each.message_id != revision.message_id]
            if self.last_turn and self.last_turn.message_id == revision.message_id:
                self.last_turn = revision.message if isinstance(revision.message, LlmResponse) else None

    def end_subagents(self, subagent_ids: list[str], error: Failure | None = None) -> None:
        if subagent_ids:
            self.finish_replies(lambda other: other.reply.turn.subagent_id in subagent_ids)
            self.subagents.end(subagent_ids, error or self._turns.failure)

    def close_call(self, each: Waiting) -> None:
        """Emits a placeholder result for a call that only carried structured output, so that nobody runs it.

        A router's call is an example.
        """
        if each.call.runnable and not (each.turn.error or self.is_clients(each)):
            self._answered.add((each.turn.subagent_id, each.provider_id))
            self.run.result(each.provider_id, each.call.name, "Received.", subagent_id=each.turn.subagent_id)

    def is_clients(self, each: Waiting) -> bool:
        return each.call.name in tools_by_name(self._turns.options.get("tools"))


def is_hidden(message: Message) -> bool:
    return bool({"all", "text"}.intersection(message.private))


def _is_renamed(key: object, chunk_id: str) -> bool:
    """Tells whether a chunk with a new id continues the reply under `key`.

    It does if the id is the provider's, arriving late, or that of a Responses output item.
    """
    is_an_items = chunk_id.startswith("msg_") and not str(key).startswith("msg_")
    return is_an_items or key is None or str(key).startswith(_RUN_ID)
