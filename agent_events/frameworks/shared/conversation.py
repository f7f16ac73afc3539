"""One run as a framework's adapter sees it: the memory, what is new, and the ways to publish."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from copy import copy, deepcopy
from functools import partial, reduce
from itertools import takewhile
from operator import is_
from typing import Any, TypeVar, Unpack

from agent_events.core import json
from agent_events.core.logs import logger
from agent_events.errors import AgentError
from agent_events.events import (
    Answer,
    Approval,
    Checkpoint,
    InputMessage,
    Interrupt,
    LlmResponse,
    StateSnapshot,
    Step,
    ToolResult,
)
from agent_events.frameworks.shared.decoder import as_json, result_marks
from agent_events.frameworks.shared.differences import applied, difference, is_same
from agent_events.frameworks.shared.history import NOT_APPROVED, UNKNOWN_FATE, History, result_for
from agent_events.frameworks.shared.identifiers import Identifiers, put_back
from agent_events.frameworks.shared.parsed import ParsedItems
from agent_events.frameworks.shared.withdrawals import ToolOutputs
from agent_events.parts import File, ToolCall
from agent_events.reading.options import Options
from agent_events.reading.wrapping import running_loop
from agent_events.runs.run import Run
from agent_events.runs.values import AT_ERASURE

_SECONDS_FOR_A_CALL = 5
_PARSED = f"{__name__}.parsed"

T = TypeVar("T")
Relay = Callable[[Any], AsyncIterator[Any]]
"""Is given each item of a framework's stream, and yields what is to be decoded in its place."""


class Conversation:
    """Loads and saves an adapter's memory for one run, and takes it through the run's steps and tools."""

    def __init__(
        self, run: Run, source: str, content_keys: tuple[str, ...], state_keys: tuple[str, ...]
    ) -> None:
        self.run = run
        self.state_keys = state_keys
        request = run.request
        self.tools = [tool for tool in request.tools if tool.tool_type == "function"]
        """The client's tools."""
        required = choice.names if (choice := request.tool_choice) and choice.mode == "required" else ()
        self.forced_tool = next((tool.name for tool in self.tools if tool.name in required), None)
        """The client's tool that the model must call. A client cannot force one of the agent's own."""
        prompts = [each.text for each in request.messages if each.role in ("system", "developer")]
        context = [f"{entry.description}:\n{entry.value}" for entry in request.context]
        self.instructions = "\n\n".join(prompts + context)
        """The client's system prompts and context. They hold for this run alone."""
        self.ids: dict[str, Any] = {}
        """What the adapter saved beside its memory, out of the filters' reach."""
        self.answers: list[tuple[Interrupt, Answer]] = []
        """The answers that the paused agent goes on with. There are none once the user has moved on."""
        self.outputs = ToolOutputs(run)
        # Taken out, since a run that is stopped or fails may change an object and not save that.
        self.parsed = ParsedItems(run.scratch.pop(_PARSED, None))
        self._source = source
        self._content_keys = (*content_keys, "payload")
        self._saved: dict[str, Any] | None = None
        self._saved_at: tuple[int, Any] | None = None
        """The length of the history and the ids, at this run's last save."""
        self._history = History(run.history, 0)
        self._steps: list[str] = []
        self._progress = asyncio.Condition()
        self._tool_starts: dict[str, float] = {}
        self._call_ids: set[str] = set()
        self._read_ids: set[str] = set()
        """The messages whose calls are in `_call_ids`."""
        self._unless_damaged(partial(self._load, run.checkpoints))

    def before_refusal(self) -> "Conversation | None":
        """Gives the memory as it was when a file was refused. Its state holds, but its messages do not."""
        if not (self.run.keeps_checkpoints and (checkpoints := self.run.checkpoints_with_refused_files)):
            return None
        earlier = copy(self)
        earlier.parsed, earlier.ids, earlier._saved = ParsedItems(), {}, None
        earlier._unless_damaged(partial(earlier._load, checkpoints))
        return earlier

    def _load(self, checkpoints: list[Checkpoint]) -> None:
        chain = [each for each in checkpoints if (each.ids or {}).get("source") == self._source]
        if not chain or chain[-1] is not checkpoints[-1]:
            return
        start = max(at for at, each in enumerate(chain) if "set" in each.value)
        if any(each.digests for each in chain[start:]):
            self.forget("the bytes of one of its files are lost")
            return
        saved = self._saved = self._folded(chain[start:])
        self.ids = (chain[-1].ids or {})["own"]
        last_step = next(each for each in reversed(chain) if not (each.ids or {}).get("only_answers"))
        self._history = History(self.run.history, last_step.messages)
        if self.is_resuming and self._brings_replies:
            held = [(Interrupt(**asked), Answer(**answer)) for asked, answer in saved["answers"]]
            self.answers = held + self.run.answers

    def _folded(self, chain: list[Checkpoint]) -> dict[str, Any]:
        """Applies the checkpoints' changes. If the last run had the first of them, it goes on from there."""
        known, saved = self.run.scratch.get(__name__, ((), {}))
        if len(known) > len(chain) or not all(map(is_, known, chain)):
            known, saved = (), {}
        changes = (put_back(each.value, (each.ids or {})["taken"]) for each in chain[len(known) :])
        folded: dict[str, Any] = reduce(applied, changes, saved)
        self.run.scratch[__name__] = chain, folded
        return folded

    def recall(self, parse: Callable[[Any], T], *, copies: bool = True) -> T | None:
        """Returns the framework's memory as `parse` reads it from JSON, or None if there is none.

        An adapter that never changes the JSON needs no copy, which is costly in a long thread.
        """
        if not self._saved:
            return None
        memory = self._saved["memory"]
        return self._unless_damaged(lambda: parse(json.parse(json.dump(memory)) if copies else memory))

    def keep_parsed(self) -> None:
        """Leaves the parsed memory to the thread's next run, if this one has ended with an answer."""
        last = self.run.history[-1] if self.run.history else None
        if isinstance(last, LlmResponse) and last.finish_reason == "stop" and not self.run.is_stopping:
            self.run.scratch[_PARSED] = self.parsed

    def _unless_damaged(self, read: Callable[[], T]) -> T | None:
        """Reads saved memory, which a filter or an upgrade of the framework may have made unreadable."""
        try:
            return read()
        except Exception as error:
            self.forget(f"it cannot be read ({type(error).__name__})")
            return None

    def forget(self, why: str) -> None:
        """Gives up the framework's memory, so that the whole history counts as new."""
        logger.warning("The agent's memory of %r is rebuilt from its history: %s.", self.run.session_id, why)
        self._saved, self.ids, self.answers = None, {}, []
        self._history = History(self.run.history, 0)

    async def save(self, memory: Any, ids: dict[str, Any] | None = None, *, may_stop: bool = True) -> None:
        """Marks a step, and commits what has changed in the framework's whole `memory`, given as JSON.

        The memory must hold every turn that is published so far. A result that it lacks is added on loading.
        Without `may_stop` it is only committed: where other work has begun already, or none is left.
        """
        await self._save({"memory": memory, "answers": []}, ids or {}, may_stop=may_stop)

    async def _save(self, saved: dict[str, Any], ids: dict[str, Any], *, may_stop: bool = True) -> None:
        if not self.run.keeps_checkpoints:
            if may_stop:
                await self.run.save_step()
            return
        was_saved_at, self._saved_at = self._saved_at, (len(self.run.history), as_json(ids))
        if may_stop and was_saved_at == self._saved_at and is_same(self._saved, saved):
            await self.run.pass_step()
            return
        change = as_json(difference(self._saved, saved))
        self._saved = applied(self._saved, change)  # a copy, so the adapter may go on changing its own
        identifiers = Identifiers(self._content_keys, self.call_ids)
        value = identifiers.take_from(change)
        ids = {"source": self._source, "own": ids, "taken": identifiers.table}
        ids |= {"only_answers": True} if saved["answers"] else {}
        if may_stop:
            await self.run.save_step(value, ids=ids)
        else:
            await self.run.publish(Checkpoint(value=value, ids=ids))

    async def forget_at_erasure(self, ids: dict[str, Any]) -> None:
        """Has the adapter's `forget` called with these ids when the run's owner is erased."""
        if self.run.agent and self.run.owner:
            written = {self.run.agent: {"source": self._source, "own": ids}}
            await self.run.values(AT_ERASURE).write(written, is_binary=True)

    @property
    def call_ids(self) -> set[str]:
        """Our ids and the providers' of all the calls in the history."""
        for message in takewhile(
            lambda each: each.message_id not in self._read_ids, reversed(self.run.history)
        ):
            self._read_ids.add(message.message_id)
            if not isinstance(message, ToolResult):
                self._call_ids.update(call_id for call in message.calls for call_id in call.ids)
        return self._call_ids

    async def before_turn(self) -> None:
        """Is awaited before each request to a model, in any event loop.

        A refusal fails the run, and reaches the framework as a cancellation, which it does not retry.
        """
        if not self.run.is_stopping:
            with suppress(Exception):  # the run has taken it as its failure, and is stopping
                await self._ask_run()
        if self.run.is_stopping:
            raise asyncio.CancelledError

    async def _ask_run(self) -> None:
        if (loop := self.run.loop) and loop is not running_loop():  # a sync tool runs an agent of its own
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self.run.before_turn(), loop))
        else:
            await self.run.before_turn()

    async def perform(
        self, framework_id: str, name: str, work: Callable[[], Awaitable[T]], *, cancellable: bool = True
    ) -> T:
        """Awaits a tool's `work`, once its call is committed. The work ends with `publish_result`.

        A tool in a thread is not `cancellable`: after a stop its work goes on, and the run waits for it.
        """
        await self._until_published(framework_id)
        made = self.run.find_call(framework_id)
        call = made.call if made else ToolCall(call_id=framework_id, name=name, arguments="{}")
        self._tool_starts[call.call_id] = time.monotonic()
        return await self.run.perform(call, work, cancellable=cancellable)

    async def publish_result(
        self,
        framework_id: str,
        output: Any,
        *,
        files: Iterable[File] = (),
        is_error: bool = False,
        provisional: bool = False,
        private: Iterable[str] = (),
    ) -> None:
        """Publishes a tool's result now. The copy that comes later in the framework's stream is dropped."""
        if (made := self.run.find_call(framework_id)) is None:
            return
        await self.outputs.check(framework_id, output)
        started = self._tool_starts.pop(made.call.call_id, None)
        await self.run.publish(
            ToolResult(
                call_id=made.call.call_id,
                output=as_json(output),
                files=tuple(files),
                is_error=is_error,
                provisional=provisional,
                duration=started and time.monotonic() - started,
                author=made.turn.author,
                private=result_marks((*made.turn.private, *private), made.call.name),
            )
        )

    async def _until_published(self, framework_id: str) -> None:
        """Waits for the reader of the framework's stream, which may be behind the framework's own task."""

        def is_open() -> bool:
            made = self.run.find_call(framework_id)
            return made is not None and made.result is None

        with suppress(TimeoutError):  # a framework may run a tool for which no turn has a call
            async with asyncio.timeout(_SECONDS_FOR_A_CALL), self._progress:
                await self._progress.wait_for(is_open)

    @property
    def is_resuming(self) -> bool:
        """Whether the agent goes on where it stopped, with nothing new but results and answers."""
        return self._saved is not None and not self._history.has_moved_on

    @property
    def _brings_replies(self) -> bool:
        """Whether the client has just sent something. A mere retry must not run an approved tool again."""
        return bool(self.run.input or self.run.answers)

    @property
    def approvals(self) -> dict[str, Approval]:
        """The answers about calls, by each id that the framework may know the call by."""
        by_call = {asked.call_id: answer.approval for asked, answer in self.answers}
        approvals: dict[str, Approval] = {}
        for call, result in self._history.known_calls() if by_call else ():
            if call.call_id in by_call and not result:
                approvals |= dict.fromkeys(call.ids, by_call[call.call_id])
        return approvals

    async def waits_for_more(self) -> bool:
        """Ends the run if only some of what the agent waits for has come. The answers so far are kept."""
        if not (self._saved and self.is_resuming):
            return False
        names, still_open = {tool.name for tool in self.tools}, self.run.open_interrupts
        turn = next((each for each in reversed(self.run.history) if not isinstance(each, ToolResult)), None)
        deferred = set(self.ids.get("pending", ()))  # calls of the agent's own tools that the client must run
        made = turn.runnable_calls if turn else ()
        calls = [call for call in made if call.name in names or deferred.intersection(call.ids)]
        pending = tuple(call.call_id for call in calls if not self._history.find_call(call.call_id)[1])
        if not (still_open or pending):
            return False
        if self.run.answers:
            await self._save(self._saved | {"answers": as_json(self.answers)}, self.ids, may_stop=False)
        await self.run.pause(*still_open, pending=pending)
        return True

    def client_results(self, framework_ids: Iterable[str]) -> list[ToolResult]:
        """Lists the results that came for these calls after the agent paused, under the framework's ids."""
        if not (self.is_resuming and self._brings_replies):
            return []
        found = ((framework_id, *self._history.find_call(framework_id)) for framework_id in framework_ids)
        return [
            result_for(call, result).model_copy(update={"call_id": framework_id})
            for framework_id, call, result in found
            if call and result and self._history.is_new(result)
        ]

    def repeats(self, framework_id: str) -> bool:
        """Whether an open call of the memory is to run again, so that it must be left out of `catch_up`."""
        call, result = self._history.find_call(framework_id)
        return self.is_resuming and call is not None and result is None and call.name in self.run.repeatable

    async def catch_up(self, open_calls: Mapping[str, str]) -> list[InputMessage | ToolResult]:
        """Lists what the framework's memory lacks: results for its open calls, then the new messages.

        `open_calls` has the tool's name for each id. A call that was never answered gets a result that says
        so, since a model refuses a history without one.
        """
        results = []
        declined = {asked.call_id for asked, answer in self.run.answers if not answer.approval.is_given}
        if declined and self._saved and not self.is_resuming:  # the user moved on between two answers
            declined.update(asked.get("call_id") for asked, _ in self._saved["answers"])
        for framework_id, name in open_calls.items():
            call, found = self._history.find_call(framework_id)
            why = NOT_APPROVED if call and call.call_id in declined else UNKNOWN_FATE
            result = result_for(call or ToolCall(call_id=framework_id, name=name, arguments="{}"), found, why)
            if call and not found and self.is_resuming:
                await self.run.publish(result)
            results.append(result.model_copy(update={"call_id": framework_id}))
        return [*results, *self._history.new_messages()]

    @property
    def state(self) -> dict[str, Any]:
        """A copy of the shared keys' values, as the client has them."""
        state = self.run.state if isinstance(self.run.state, dict) else {}
        return {key: deepcopy(state[key]) for key in self.state_keys if key in state}

    async def share(self, values: Mapping[str, Any]) -> None:
        """Publishes the shared keys among the values, if any has changed."""
        state = self.run.state if isinstance(self.run.state, dict) else {}
        changed = state | {key: as_json(values[key]) for key in self.state_keys if key in values}
        if changed != state:
            await self.run.publish(StateSnapshot(state=changed))

    async def set_steps(self, names: Iterable[str]) -> None:
        """Makes these the steps that are in progress, by finishing and starting others."""
        before, self._steps = self._steps, list(dict.fromkeys(names))
        for name in before:
            if name not in self._steps:
                await self.run.publish(Step(name=name, finished=True))
        for name in self._steps:
            if name not in before:
                await self.run.publish(Step(name=name))

    async def publish_stream(self, stream: Any, relay: Relay, **options: Unpack[Options]) -> bool:
        """Publishes the agent's stream. Returns whether it finished or paused, and did not fail."""
        relayed = _Relayed(stream, relay, self._progress)
        final = await self.run.read(relayed, **options | {"source": self._source})
        await self.set_steps(())
        return relayed.is_finished and not final.error

    @property
    def takes_subagents(self) -> bool:
        """Whether the current task can publish. One in a sync tool's own event loop cannot."""
        return self.run.end is None and running_loop() is self.run.loop

    async def publish_item(self, item: Any, started_at: float | None = None) -> None:
        """Publishes one whole response or event of a subagent's."""
        await self.run.read([item], source=self._source, started_at=started_at)


class _Relayed:
    """A framework's stream, passed through a relay. A decoder still reaches the stream's own members."""

    def __init__(self, stream: Any, relay: Relay, progress: asyncio.Condition) -> None:
        self._stream = stream
        self._relay = relay
        self._progress = progress
        self.is_finished = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    async def __aiter__(self) -> AsyncIterator[Any]:
        try:
            async for item in self._stream:
                async for relayed in self._relay(item):
                    yield relayed
                async with self._progress:
                    self._progress.notify_all()
        except Exception as error:
            if isinstance(error.__cause__, AgentError):  # a framework may wrap what a tool raised
                raise error.__cause__ from None
            raise
        self.is_finished = True
