"""Finds the session that a request on a provider route continues. `docs/server.md` has the rules.

These protocols have no thread id. The model gets exactly what the client sent, so the choice of a
session changes only what is stored. Each try is checked while the run holds that session, and a request that
can join none starts a session of its own.
"""

import asyncio
import random
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate, takewhile

from agent_events.core.transform import viewed
from agent_events.errors import ConflictError, NotFoundError, SessionBusy, TransformError
from agent_events.events import Event, InputMessage, LlmResponse, Message, RunEnd, RunStart, ToolResult
from agent_events.history.history_hash import HashedHistory, turn_content
from agent_events.history.past_runs import PastRun, last_conversation, messages_of, overlap_of, runs_of
from agent_events.history.reconcile import Opening, Reconciler, Sent
from agent_events.history.session_state import SessionState
from agent_events.http.errors import Refusal
from agent_events.privacy.hiding import Hide
from agent_events.request import Request
from agent_events.runs.run import Run
from agent_events.runs.subscription import Subscription
from agent_events.service.audience import Audience
from agent_events.service.bounds import check_ids
from agent_events.service.chat import session_state
from agent_events.storage import StoredRun

MESSAGES_ON_THE_LOOP = 500
_SESSIONS_TO_TRY = 8
_TURNS_TO_LOOK_BACK = 200
_SECONDS_TO_CONTEND = 5
_MOST_COPIED = 32 * 1024
"""The longest history, in characters of JSON, that a fork stores again."""

_Started = tuple[Run, Subscription]


class _CannotJoin(ConflictError):
    """The session has moved on, or is another conversation's."""


async def start_run(audience: Audience, request: Request, name: str | None, unstored: int) -> _Started:
    """Starts a request's run. Its first `unstored` messages are instructions, for this response only."""
    settings = request.model_copy(
        update={"messages": request.messages[:unstored], "previous_response_id": None}
    )
    conversation = _Conversation(audience, settings)
    given = request.messages[unstored:]
    if request.previous_response_id is not None:
        return await conversation.follow_response(request.previous_response_id, given)
    return await conversation.follow_history(given, name)


class _Conversation:
    def __init__(self, audience: Audience, settings: Request) -> None:
        self._audience = audience
        self._store = audience.store
        self._scope = audience.scope
        self._owner = audience.caller.owner
        self._settings = settings
        self._view = audience.view
        self._stored_turns: dict[str | None, list[Message]] = {}
        """Our answers by the hash of the history that they end, where a view kept some of them back."""

    async def follow_history(self, given: Sequence[Message], named: str | None) -> _Started:
        """Joins the session that holds the start of this history, or the one that the request names."""
        is_long = len(given) > MESSAGES_ON_THE_LOOP
        sent = await asyncio.to_thread(self._hashed, given) if is_long else self._hashed(given)
        check_ids(named)
        if started := await self._join_at_last_answer(sent, named):
            return started
        retried, answered = await self._related_runs(sent, named)
        sessions = sorted((run.thread_id for run in (*retried, *answered)), key=lambda each: each != named)
        for session_id in filter(None, dict.fromkeys([*sessions, named])):
            with suppress(ConflictError, NotFoundError):
                return await self._join(session_id, sent, named)
        return await self._fork(sent, named or next(iter(sessions), None), answered)

    async def follow_response(self, response_id: str, given: Sequence[Message]) -> _Started:
        """Goes on from a response: in its session if that has not moved on, and otherwise in a copy."""
        check_ids(response_id)
        new = self._filtered(given)

        def join(session: SessionState, _: Sent) -> Opening:
            runs = last_conversation(runs_of(session.branch()), self._owner) if session.seq else []
            if session.last_run_id != previous.run_id or _origin_of(runs):
                raise _CannotJoin
            return Opening(messages=new, request_hash=runs[-1].root or None, history=messages_of(runs) + new)

        try:
            previous = await self._store.turn(message_id=response_id, owner=self._scope)
            with suppress(ConflictError):
                return await self._start(previous.thread_id, join)
            copies = list(map(_as_input, await self._history_until(previous.thread_id, previous.run_id)))
        except NotFoundError as error:
            raise Refusal(
                404, "previous_response_not_found", f"There is no response {response_id!r}."
            ) from error
        return await self._start(
            None, lambda *_: Opening(forked_from=previous.thread_id, messages=copies + new)
        )

    async def _history_until(self, session_id: str, run_id: str) -> list[Message]:
        """Reads the conversation up to a run's end, with what a fork has left in its origin."""
        history: list[Message] = []
        while True:
            session = await session_state(self._audience, session_id)
            runs = last_conversation(runs_of(session.branch(run_id)), self._owner)
            history[:0] = messages_of(runs)
            if not (origin := _origin_of(runs)):
                return history
            if not (found := await self._store.runs(run_id=origin, owner=self._scope, limit=1)):
                raise NotFoundError("The start of the conversation was deleted.")
            session_id, run_id = found.items[0].thread_id, origin

    async def _start(self, session_id: str | None, reconcile: Reconciler) -> _Started:
        run = self._audience.new_run(
            session_id, self._settings, input=(), request=self._settings, history=reconcile
        )
        return run, await self._audience.start(run)

    def _filtered(self, given: Sequence[Message]) -> list[Message]:
        return Sent.of(given, None, self._audience.filters).messages

    def _hashed(self, given: Sequence[Message]) -> HashedHistory:
        return HashedHistory(self._filtered(given), self._owner)

    async def _join_at_last_answer(self, sent: HashedHistory, named: str | None) -> _Started | None:
        """Joins a session that ends with the history's last turn. Identical conversations share those."""
        refused, deadline = set[str](), time.monotonic() + _SECONDS_TO_CONTEND
        while sent.turns and time.monotonic() < deadline:
            runs = await self._store.runs(
                owner=self._scope,
                session_or_fork=named,
                history_hash=[sent.turns[-1].hash_after],
                is_latest=True,
            )
            if not (sessions := [run.thread_id for run in runs if run.thread_id not in refused]):
                break
            session_id = random.choice(sessions)
            try:
                return await self._join(session_id, sent, named)
            except SessionBusy:  # whoever holds it will either go on there, or find that it cannot
                await asyncio.sleep(0.01)
            except (ConflictError, NotFoundError):
                refused.add(session_id)
        return None

    async def _related_runs(
        self, sent: HashedHistory, named: str | None
    ) -> tuple[Iterable[StoredRun], Iterable[StoredRun]]:
        """Finds the runs that this request may take the place of, and those whose answers it holds."""
        if not sent.turns:
            return (), ()
        runs = partial(self._store.runs, owner=self._scope, session_or_fork=named, limit=_SESSIONS_TO_TRY)
        *earlier, last = (turn.hash_after for turn in sent.turns[-_TURNS_TO_LOOK_BACK:])
        answered = await runs(history_hash=[last]) or (await runs(history_hash=earlier) if earlier else ())
        return await runs(request_hash=_retries(sent)), answered

    async def _join(self, session_id: str, sent: HashedHistory, named: str | None) -> _Started:
        await self._restore_tool_loop(sent, session_id)
        return await self._start(session_id, lambda session, _: self._opening_in(session, sent, named))

    def _opening_in(self, session: SessionState, sent: HashedHistory, named: str | None) -> Opening:
        """Says what of the history is new to the session. Raises `ConflictError` if it cannot go on there."""
        if not (runs := runs_of(session.log())):
            return self._opening(sent, 0)
        if (last := runs[-1]).start.request_hash is None:  # a chat UI's thread, or an A2A context
            raise _CannotJoin
        self._restore(runs)
        overlap, is_the_named = overlap_of(runs, sent), named == last.start.thread
        # A client that names its session may trim or summarise the history that it has sent before.
        if is_the_named and last.end and (turn := sent.turns[-1] if sent.turns else None):
            is_changed = overlap is None or overlap.length < turn.end
            if is_changed and turn.content == self._answer([*last.work, last.end]):
                return self._opening(sent, turn.end)
        if overlap is None:
            # While a call waits, a request with another history comes from a subagent that works for it.
            answered = {message.call_id for message in sent.messages if isinstance(message, ToolResult)}
            if not is_the_named or session.waiting_calls.keys() - answered:
                raise _CannotJoin
            return self._opening(sent, 0)

        known, run, has_answer, later = overlap
        is_replaced = any(turn.start >= known for turn in sent.turns)
        dropped = later if has_answer or is_replaced else [run, *later]
        if not named and any(each.has_answered for each in dropped):  # only a name says whose session it is
            raise _CannotJoin
        opening, cuts_answer = self._opening(sent, known), bool(run.work) and not has_answer
        if later or (cuts_answer and run is not last):
            opening.parent_run_id = run.start.run_id
        if cuts_answer:
            history = session.branch_at(parent_run_id=opening.parent_run_id).history
            opening.kept_messages = len(history) - len(run.work)
        return opening

    async def _fork(self, sent: HashedHistory, origin: str | None, answered: Iterable[StoredRun]) -> _Started:
        """Starts a new session. Of a long history that is stored already, it only names the last run."""
        await self._restore_tool_loop(sent)
        known, run_id = max(
            ((sent.lengths[run.history_hash or ""], run.id) for run in answered), default=(0, "")
        )
        sizes = accumulate(len(message.model_dump_json()) for message in sent.messages[:known])
        is_copied = all(size <= _MOST_COPIED for size in sizes)
        opening = self._opening(sent, 0 if is_copied else known)
        opening.forked_from, opening.parent_run_id = origin, None if is_copied else run_id
        return await self._start(None, lambda *_: opening)

    def _restore(self, runs: list[PastRun]) -> None:
        """Notes the model's own turns, since a provider may refuse one that has lost its hidden reasoning."""
        self._stored_turns |= {
            run.end.history_hash: run.work
            for run in runs
            if run.end and (self._view or any(message.private for message in run.work))
        }

    async def _restore_tool_loop(self, sent: HashedHistory, session_id: str | None = None) -> None:
        """Does so for those turns of the open tool loop that are in other sessions than this one."""
        loop = takewhile(lambda turn: turn.has_calls, reversed(sent.turns[-_TURNS_TO_LOOK_BACK:]))
        if not (self._view and (hashes := [turn.hash_after for turn in loop])):
            return
        runs = await self._store.runs(owner=self._scope, history_hash=hashes, limit=_TURNS_TO_LOOK_BACK)
        at_hand = {run.history_hash for run in runs if run.thread_id == session_id}
        for run in runs:
            if run.history_hash not in at_hand and run.history_hash not in self._stored_turns:
                with suppress(NotFoundError):
                    events = self._store.replay(run.thread_id, run_id=run.id, owner=self._scope)
                    self._restore(runs_of(enumerate([event async for event in events])))

    def _history(self, sent: HashedHistory) -> list[Message]:
        history = list(sent.messages)
        for turn in reversed(sent.turns if self._stored_turns else ()):
            if stored := self._stored_turns.get(turn.hash_after):
                history[turn.start : turn.end] = stored
        return history

    def _opening(self, sent: HashedHistory, known: int) -> Opening:
        """Opens a run that stores the messages after the `known` ones, and gives the agent all of them."""

        def hash_with(work: Sequence[Event]) -> str | None:
            return sent.hash_with(answer) if (answer := self._answer(work)) else None

        return Opening(
            request_hash=sent.hash or None,
            messages=sent.messages[known:],
            history=self._history(sent),
            hash_with=hash_with,
        )

    def _answer(self, work: Sequence[Event]) -> str | None:
        """Describes a run's work and end as the one turn that its client got, or None if it got an error."""
        end = work[-1]
        if not isinstance(end, RunEnd) or end.outcome in ("failed", "cancelled"):
            return None
        if self._view or any(getattr(event, "private", ()) for event in work):
            try:
                work = viewed([self._view, Hide()], [RunStart(), *work])
            except TransformError:
                return None
        turns = [event for event in work if isinstance(event, LlmResponse) and not event.partial]
        return turn_content(
            turns, (call for turn in turns for call in turn.calls if call.call_id in end.pending_call_ids)
        )


def _retries(sent: HashedHistory) -> list[str]:
    """Lists the hashes of earlier requests that this one may take the place of.

    That is the same request, or the one before if the client has replaced our answer with its own turn.
    Many conversations open alike, so a first request counts only if a tool loop goes on from it.
    """
    is_telling = len(sent.turns) > 1 or isinstance(sent.messages[-1], ToolResult)
    return [sent.hash, sent.turns[-1].hash_before] if is_telling else [sent.hash]


def _origin_of(conversation: list[PastRun]) -> str | None:
    """Returns the run of another session that a fork goes on from, if it did not copy that history."""
    start = conversation[0].start
    return start.parent_run_id if start.forked_from else None


def _as_input(message: Message) -> Message:
    """Copies a turn as plain input, so that statistics do not count it twice."""
    if isinstance(message, LlmResponse):
        return InputMessage(
            role="assistant", parts=message.parts, author=message.author, private=message.private
        )
    return message
