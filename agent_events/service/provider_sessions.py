"""Finds the session that a request on a provider route continues. `docs/server.md` has the rules.

These protocols have no thread id, so the store is asked for runs whose hashes the request's history has.
Each of their sessions is tried in turn, and the reconciler decides while the run holds it. A request that can
join none starts a fork.

- A fork stores its whole history, so deleting or pruning its origin takes nothing from it. A history of over
  32,768 characters of JSON is forked only once for having moved on. After that it takes a branch, as a named
  one does.
- The system prompt and Responses' `instructions` are stored whenever they change, with `replaces_prompt` set.
- Where the agent masked or withdrew a message, the model gets the revised history in place of the client's
  copy.
- Where a view or a mark kept part of a turn from the client, the model gets the stored turn in place of the
  client's copy, since providers refuse a tool loop that has lost its reasoning.
"""

import asyncio
import random
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import accumulate, takewhile

from agent_events.errors import ConflictError, NotFoundError, SessionBusy, WrongAgent
from agent_events.events import Message, ToolResult
from agent_events.history.conversation import Conversation
from agent_events.history.fingerprint import HashedHistory
from agent_events.history.opening import Sent
from agent_events.history.past_runs import runs_of
from agent_events.history.prompts import is_instructions
from agent_events.history.reconcile import Reconciler
from agent_events.http.errors import Refusal
from agent_events.request import Request
from agent_events.runs.run import Run
from agent_events.service import starting
from agent_events.service.audience import Audience
from agent_events.service.bounds import check_ids
from agent_events.service.chat import session_state
from agent_events.service.following import RunEvents
from agent_events.storage import StoredSession

MESSAGES_ON_THE_LOOP = 500
_SESSIONS_TO_TRY = 8
_TURNS_TO_LOOK_BACK = 200
_SECONDS_TO_CONTEND = 5
_LONG_HISTORY = 32 * 1024
"""From this many characters of JSON on, a conversation is forked only once, and then takes branches."""

_Started = tuple[Run, RunEvents]


async def start_run(audience: Audience, request: Request, name: str | None) -> _Started:
    """Starts a request's run, in the session that it continues or in a new one."""
    check_ids(name, request.previous_response_id)
    owner = audience.caller.owner

    def hashed() -> HashedHistory:
        return HashedHistory(Sent.of(request.messages, None, audience.filters).messages, owner)

    sent = await asyncio.to_thread(hashed) if len(request.messages) > MESSAGES_ON_THE_LOOP else hashed()
    search = _SessionSearch(audience, request, Conversation(sent, owner, audience.view))
    if request.previous_response_id is not None:
        return await search.by_response(request.previous_response_id)
    return await search.by_history(name)


class _SessionSearch:
    def __init__(self, audience: Audience, request: Request, conversation: Conversation) -> None:
        self._audience = audience
        self._runs = partial(audience.store.runs, **audience.reach())
        instructions = tuple(filter(is_instructions, request.messages[:1]))
        self._settings = request.model_copy(update={"messages": instructions, "previous_response_id": None})
        self._conversation = conversation
        self._sent = conversation.sent

    async def by_response(self, response_id: str) -> _Started:
        """Continues from `previous_response_id`. Forks the session if it has later answers."""
        try:
            previous = await self._audience.store.turn(message_id=response_id, owner=self._audience.scope)
            self._conversation = replace(self._conversation, previous_run_id=previous.run_id)
            with suppress(ConflictError):
                return await self._start(previous.thread_id, self._conversation)
            await self._learn_from(previous.thread_id)
        except NotFoundError as error:
            message = f"There is no response {response_id!r}."
            raise Refusal(404, "previous_response_not_found", message) from error
        return await self._fork(previous.thread_id)

    async def by_history(self, name: str | None) -> _Started:
        """Joins the session that holds the start of this history, or the one that the request names."""
        self._conversation = replace(self._conversation, name=name, may_branch=bool(name))
        if started := await self._join_at_last_answer(name):
            return started
        related = sorted(await self._related_sessions(name), key=lambda each: each != name)
        for thread_id in filter(None, dict.fromkeys([*related, name])):
            may_branch = bool(name) or await self._was_copied_already(thread_id)
            with suppress(ConflictError, NotFoundError):
                return await self._join(thread_id, replace(self._conversation, may_branch=may_branch))
        await self._restore_tool_loop()
        for origin in related[:1]:
            with suppress(NotFoundError, WrongAgent):
                await self._learn_from(origin)
        return await self._fork(name or next(iter(related), None))

    async def _join_at_last_answer(self, name: str | None) -> _Started | None:
        """Joins a session that ends with the history's last turn. Identical conversations share those."""
        refused, deadline = set[str](), time.monotonic() + _SECONDS_TO_CONTEND
        while self._sent.turns and time.monotonic() < deadline:
            last_answer = [self._sent.turns[-1].hash_after]
            runs = await self._runs(session_or_fork=name, history_hash=last_answer, is_latest=True)
            if not (sessions := [run.thread_id for run in runs if run.thread_id not in refused]):
                break
            thread_id = random.choice(sessions)
            try:
                return await self._join(thread_id, self._conversation)
            except SessionBusy:  # whoever holds it will either go on there, or find that it cannot
                await asyncio.sleep(0.01)
            except (ConflictError, NotFoundError):
                refused.add(thread_id)
        return None

    async def _related_sessions(self, name: str | None) -> list[str]:
        """Finds the sessions of runs that this request may take the place of, or whose answers it holds."""
        if not self._sent.turns:
            return []
        runs = partial(self._runs, session_or_fork=name, limit=_SESSIONS_TO_TRY)
        *earlier, last = (turn.hash_after for turn in self._sent.turns[-_TURNS_TO_LOOK_BACK:])
        answered = await runs(history_hash=[last]) or (await runs(history_hash=earlier) if earlier else ())
        return [run.thread_id for run in (*await runs(request_hash=_retries(self._sent)), *answered)]

    async def _was_copied_already(self, thread_id: str) -> bool:
        """Tells whether the history is long, and its session is a fork or has one.

        A coding agent sends side requests, such as for a title, with its whole history. If each made a fork,
        the store would grow with the square of the conversation.
        """
        if not _is_long(self._sent.messages):
            return False
        if len(await self._runs(session_or_fork=thread_id, is_latest=True, limit=2)) > 1:
            return True
        return bool((session := await self._session(thread_id)) and session.forked_from)

    async def _session(self, thread_id: str) -> StoredSession | None:
        with suppress(NotFoundError):
            return await self._audience.store.session(thread_id, owner=self._audience.scope)
        return None

    async def _join(self, thread_id: str, conversation: Conversation) -> _Started:
        await self._restore_tool_loop(thread_id)
        return await self._start(thread_id, conversation)

    async def _fork(self, origin: str | None) -> _Started:
        """Starts a new session. It names its origin by that session's id, which may not be the thread's."""
        if origin and (session := await self._session(origin)):
            origin = session.id
        return await self._start(None, replace(self._conversation, forked_from=origin))

    async def _start(self, thread_id: str | None, conversation: Conversation) -> _Started:
        return await starting.start_run(self._audience, thread_id, self._settings, Reconciler(conversation))

    async def _learn_from(self, thread_id: str) -> None:
        session = await session_state(self._audience, thread_id)
        self._conversation.learn(session, runs_of(session.log()))

    async def _restore_tool_loop(self, thread_id: str | None = None) -> None:
        """Restores hidden reasoning for the turns of the open tool loop that other sessions hold."""
        loop = takewhile(lambda turn: turn.has_calls, reversed(self._sent.turns[-_TURNS_TO_LOOK_BACK:]))
        if not (self._audience.view and (hashes := [turn.hash_after for turn in loop])):
            return
        runs = await self._runs(history_hash=hashes, limit=_TURNS_TO_LOOK_BACK)
        at_hand = {run.history_hash for run in runs if run.thread_id == thread_id}
        for run in {run.history_hash: run for run in runs if run.history_hash not in at_hand}.values():
            with suppress(NotFoundError):
                await self._audience.session(run.thread_id)
                events = self._audience.store.replay(run.thread_id, run_id=run.id, owner=self._audience.scope)
                self._conversation.learn_turns(runs_of(enumerate([event async for event in events])))


def _retries(sent: HashedHistory) -> list[str]:
    """Lists the hashes of earlier requests that this one may take the place of.

    That is the same request, or the one before if the client has replaced our answer with its own turn.
    Many conversations open alike, so a first request counts only if a tool loop goes on from it.
    """
    is_telling = len(sent.turns) > 1 or isinstance(sent.messages[-1], ToolResult)
    return [sent.hash, sent.turns[-1].hash_before] if is_telling else [sent.hash]


def _is_long(messages: Sequence[Message]) -> bool:
    return any(size > _LONG_HISTORY for size in accumulate(len(each.model_dump_json()) for each in messages))
