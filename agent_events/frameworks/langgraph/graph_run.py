"""One run of a served graph: its events, its steps, and its end.

The graph works in a task of its own, and all that it does reaches the run before it goes on: its callbacks
feed the decoder, its checkpointer commits each superstep, and its nodes and tools pass the gates here. A stop
cancels that task, and then waits for the threads, so that what they finish is kept.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from itertools import takewhile
from typing import Any

from agent_events.events import LlmResponse, StateSnapshot, ToolResult
from agent_events.frameworks.langgraph.callbacks import instrumented_by_langsmith
from agent_events.frameworks.langgraph.carried import Carried
from agent_events.frameworks.langgraph.checkpointers.thread import Thread
from agent_events.frameworks.langgraph.decoder.frames import fields_of, nodes_in
from agent_events.frameworks.langgraph.decoder.reply import result_content
from agent_events.frameworks.langgraph.decoder.revisions import Revisions
from agent_events.frameworks.langgraph.work import Task, current_call, current_task, is_in_thread
from agent_events.frameworks.shared.conversation import Conversation
from agent_events.frameworks.shared.decoder import as_json
from agent_events.reading.wrapping import running_loop

current_run: ContextVar["GraphRun"] = ContextVar("langgraph_run")


class GraphRun:
    """What a graph's nodes, tools, callbacks and checkpointer call while it runs."""

    def __init__(
        self,
        conversation: Conversation,
        thread: Thread,
        carried: Carried,
        *,
        resumes: bool,
        is_entrypoint: bool,
    ) -> None:
        self.conversation = conversation
        self.marks = carried.marks
        self._carried = carried
        self._run = run = conversation.run
        self.revisions = Revisions(run.history)
        recent = takewhile(lambda each: each.role != "user", reversed(run.history))
        self.earlier_calls = {each.call_id for each in recent if isinstance(each, ToolResult)}
        """The calls that had a result when the graph began, and that a resumed graph may still make."""
        self.raised_by: dict[str, str] = {}
        """The call that raised an interrupt, by the interrupt's id."""
        self.failures: dict[str, ToolResult] = {}
        """The result for each call whose tool raised. It is held back while a retry may follow."""
        self.begun_calls: set[str] = set()
        """The calls that all middleware has passed on to their tools."""
        self.halted = asyncio.Event()
        self.cause: BaseException | None = None
        """What a gate raised, for which the graph was halted."""
        self._thread = thread
        self._loop = asyncio.get_running_loop()
        self._tasks: list[Task] = []
        self._agent_in_turn: tuple[str, ...] | None = None
        """The path of the agent whose model or middleware ran last, unless another node has run since."""
        self._last_carried: object = None
        self._is_entrypoint = is_entrypoint
        self._has_its_input = resumes
        """Whether the graph's state has the thread's messages. A checkpoint from before would lose them."""
        self.stream = run.open_stream(
            {"source": "langgraph", "instrumented": instrumented_by_langsmith()}, self._end_stream
        )
        self.stream.reader.attach(self)
        thread.after_step, thread.after_task = self._after_step, self._after_task

    @property
    def is_stopping(self) -> bool:
        return self.halted.is_set() or self._run.is_stopping

    def halt(self, cause: BaseException | None = None) -> None:
        self.cause = self.cause or cause
        self.halted.set()

    async def _end_stream(self) -> None:
        self.stream.publish(self.stream.reader.cancel())

    def feed(self, frame: Any) -> None:
        """Publishes one item of the graph's, from any thread."""
        if running_loop() is not self._loop:
            self._loop.call_soon_threadsafe(self.feed, frame)
        elif not (reader := self.stream.reader).done:
            self.stream.publish(reader.feed(frame))
            if reader.done:  # the stream broke a limit
                self.halt()

    def publish_results(self, outputs: list[Any], config: Any) -> None:
        about = {"metadata": config["metadata"], "tags": config.get("tags"), "run_id": "", "parent_ids": [""]}
        self.feed({"event": "on_tool_result", "data": {"output": outputs}, **about})

    async def in_loop(self, work: Callable[[], Awaitable[None]]) -> None:
        """Does some work in the run's event loop, from any loop. If it raises, the graph is halted.

        Sync code that a coroutine calls blocks the run's loop, and so cannot wait for the work.
        """

        async def guarded() -> None:
            try:
                await work()
            except Exception as error:
                self.halt(error)

        if running_loop() is self._loop:
            await guarded()
        elif not self.is_stopping:
            started = asyncio.run_coroutine_threadsafe(guarded(), self._loop)
            if is_in_thread.get():
                await asyncio.wrap_future(started)

    async def save(self, *, may_stop: bool = False) -> None:
        """Commits the graph's checkpoints and what goes with them, if anything has changed."""
        thread, carried = self._thread, self._carried.saved()
        # An entrypoint of the functional API takes its input with no superstep before it.
        self._has_its_input |= self._is_entrypoint and thread.has_input
        if self._has_its_input and (thread.has_changed or carried != self._last_carried):
            thread.has_changed, self._last_carried = False, carried
            memory, ids = (own | ours for own, ours in zip(thread.saved(), carried, strict=True))
            await self.conversation.save(memory, ids, may_stop=may_stop)
        else:
            await self.stream.flush()

    async def _gate(self, *, may_stop: bool = False) -> None:
        """Saves, and lets the caller go on only if the run does."""
        if not self.is_stopping:
            try:
                await self.save(may_stop=may_stop)
            except BaseException as error:
                if isinstance(error, asyncio.CancelledError) and not may_stop:
                    raise
                self.halt(error)
        if self.is_stopping:
            raise asyncio.CancelledError

    async def _after_step(self, namespace: str) -> None:
        """The run may stop here, unless other work is under way, or a turn awaits its tools or checks."""
        self._has_its_input = True
        # A subagent's steps count as its tool's, and those in a sync node's own event loop as the node's.
        if current_call.get() is None and running_loop() is self._loop:
            self.marks.has_passed_breakpoint = False
            is_in_turn = nodes_in(namespace) == self._agent_in_turn
            await self._gate(may_stop=not (self._tasks or is_in_turn or self._has_open_calls()))

    def _has_open_calls(self) -> bool:
        turn = next((each for each in reversed(self._run.history) if not isinstance(each, ToolResult)), None)
        made = (self._run.find_call(call.call_id) for call in (turn.runnable_calls if turn else ()))
        return any(each and not each.result for each in made)

    async def _after_task(self, task_id: str) -> None:
        self.marks.nodes.pop(task_id, None)
        self._carried.resume = {}
        # The last task of a superstep is saved with the step.
        if self._tasks and current_call.get() is None and not self.is_stopping:
            await self.in_loop(self.save)

    @asynccontextmanager
    async def working_on(self, task: Task) -> AsyncIterator[None]:
        """Holds a node's work. One that may have an effect begins only once that is committed."""
        self._tasks.append(task)
        token = current_task.set(task)
        try:
            self._agent_in_turn = task.path[:-1] if task.kind == "turn" else None
            self.marks.is_after_breakpoint = False
            await self._show_steps()
            self._mark(task)
            if task.kind == "other" or self.is_stopping:
                await self._gate()
            yield
        finally:
            current_task.reset(token)
            self._tasks.remove(task)
        if self._tasks:  # or else its step lasts until the next begins, so that it holds the node's messages
            await self._show_steps()

    async def _show_steps(self) -> None:
        await self.conversation.set_steps(task.path[0] for task in self._tasks)

    def _mark(self, task: Task | None) -> None:
        """A node that is cut while it only waits for a model is simply run again."""
        if task and task.kind == "other" and (task.has_called_tools or not task.turns):
            self.marks.nodes[task.task_id] = task.path[-1]
        elif task:
            self.marks.nodes.pop(task.task_id, None)

    async def before_turn(self) -> None:
        await self.conversation.before_turn()
        if task := current_task.get():
            task.turns += 1
            await self._remark(task)

    async def after_turn(self) -> None:
        if (final := self.stream.reader.turns.final) and _was_cut(final):
            self.halt()
        elif task := current_task.get():
            task.turns -= 1
            await self._remark(task)

    async def before_tool(self) -> None:
        """Is passed by a tool that no `ToolNode` of the served graph runs."""
        if task := current_task.get():
            task.has_called_tools = True
            task.kind = "other" if current_call.get() is None else task.kind
            self._mark(task)
        await self.save()

    async def _remark(self, task: Task) -> None:
        if task.kind == "other":
            self._mark(task)
            await self.save()

    def performs(self, call_id: str | None) -> bool:
        """Tells a tool that starts for a call of a served `ToolNode`, and notes that it has."""
        if call_id is None or call_id != current_call.get():
            return False
        self.begun_calls.add(call_id)
        return True

    def note_output(self, output: Any) -> None:
        """Takes what a tool has returned, before any middleware does."""
        if getattr(output, "type", None) == "tool":
            self.conversation.outputs.note(output.tool_call_id, result_content(output)[0])

    def repeats(self, call_id: str | None) -> bool:
        """Tells whether a node that calls a tool itself does so again, for a call that has its result."""
        made = self._run.find_call(call_id) if call_id and current_call.get() is None else None
        return made is not None and made.result is not None and made.call.call_id in self.earlier_calls

    async def mark_call(self, call_id: str) -> None:
        self.marks.calls.append(call_id)
        await self._gate()

    def unmark_call(self, call_id: str) -> None:
        self.marks.calls = [each for each in self.marks.calls if each != call_id]

    async def emit_state(self, state: Any) -> None:
        """Shows the state that a node reports while it works: the shared keys, or with none, all it gives."""
        values = {key: value for key, value in fields_of(state).items() if key != "messages"}
        if self.conversation.state_keys:
            await self.conversation.share(values)
        else:
            shown = self._run.state if isinstance(self._run.state, dict) else {}
            await self._run.publish(StateSnapshot(state=shown | as_json(values)))


def _was_cut(turn: LlmResponse) -> bool:
    """Tells an answer whose stream just ended. LangChain raises nothing, and would keep it as a whole one."""
    if turn.subagent_id or turn.private or turn.error is None:
        return False
    return turn.error.code == "truncated" and turn.error.exception is None
