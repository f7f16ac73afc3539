"""The bus: it makes runs, and tells its subscribers of their events."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

from agent_events.core.ids import new_id
from agent_events.core.limits import DEFAULT_LIMITS, Limits
from agent_events.core.logs import logger
from agent_events.core.scope import EVERYONE, Scope
from agent_events.core.transform import Chain, Transforms
from agent_events.events import RunStart
from agent_events.history.opening import Input, Sent
from agent_events.history.reconcile import History, Reconciler
from agent_events.request import Request
from agent_events.runs.dispatcher import Dispatcher, Subscriber
from agent_events.runs.run import Run
from agent_events.runs.store_protocol import SessionStore, Terms


def _log_failure(subscriber: Subscriber[Run], error: Exception) -> None:
    logger.error("The subscriber %r failed", subscriber, exc_info=error)


class EventBus:
    """Makes runs, and tells its subscribers of their events.

    With a `store`, each run continues its session, and a turn is committed before its end is announced.
    `filters` change every run's input and events before anything else sees them, and `limits` are the default
    of every turn. A subscriber's exception goes to `on_error`, which logs it by default, and harms no one
    else.
    """

    def __init__(
        self,
        store: SessionStore | None = None,
        *,
        on_error: Callable[[Subscriber[Run], Exception], None] = _log_failure,
        filters: Transforms = None,
        limits: Limits | None = None,
    ) -> None:
        self.store = store
        self.filters = filters if Chain(filters) else None
        self.terms = Terms()
        """Those of a run that is given none."""
        self._limits = limits or DEFAULT_LIMITS
        self._dispatcher = Dispatcher(on_error)

    def run(
        self,
        session_id: str | None = None,
        input: Input | Sent = (),
        *,
        run_id: str | None = None,
        task_id: str | None = None,
        owner: Scope = EVERYONE,
        author: str | None = None,
        state: Any = None,
        request: Request | None = None,
        history: History | Reconciler | None = None,
        context: Any = None,
        terms: Terms | None = None,
    ) -> Run:
        """Makes a run that has not started yet.

        With an `owner`, `session_id` is the id of her thread, which is made if it is new. `owner=None`
        means a thread that has no owner. Left out, it is the id of anyone's session.

        `input` is the user's text, or messages, tool results and answers to interrupts. It is added to the
        session, unless `history` says that it is a client's list of messages, and who owns the truth: see
        `docs/threads.md`. `request` has the client's tools and settings; its messages, such as a system
        prompt, precede the history and are not stored. `context` is for the agent, and is never stored.
        """
        if not (isinstance(history, Reconciler) or history in ("client", "server", None)):
            raise ValueError(f"Unknown history {history!r}. Choose from: client, server.")
        return Run(
            RunStart(
                session_id=session_id or new_id(), run_id=run_id or new_id(), task_id=task_id, author=author
            ),
            self._dispatcher,
            self.store,
            sent=input
            if isinstance(input, Sent)
            else Sent.of(input, state, self.filters, has_store=self.store is not None),
            reconcile=history if isinstance(history, Reconciler) else Reconciler(history),
            owner=owner,
            request=request or Request(),
            context=context,
            limits=self._limits,
            terms=terms or self.terms,
        )

    @property
    def active_runs(self) -> list[Run]:
        return list(self._dispatcher.active.values())

    def on_room(self, callback: Callable[[], None]) -> None:
        """Has `callback` called whenever one of the active runs is over."""
        self._dispatcher.on_release = callback

    def subscribe(self, subscriber: Subscriber[Run]) -> Callable[[], None]:
        """Calls `subscriber(run, event)` for each event of every later run. Returns how to unsubscribe.

        A plain function is called inline, so it must be quick. An `async def` has a queue for each run.
        """
        self._dispatcher.subscribe(subscriber)
        return partial(self._dispatcher.unsubscribe, subscriber)

    async def drain(self) -> None:
        """Waits for the started runs to end, and for the subscribers to take their events."""
        await self._dispatcher.drain()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.drain()
