"""The rules that hold for one caller: her scope, the filters on what she sends, and her view."""

from typing import Any

from agent_events.core.transform import Transforms
from agent_events.history.conversation import Conversation
from agent_events.privacy.values import transformed_request
from agent_events.privacy.viewer import Viewer
from agent_events.request import Request
from agent_events.runs.run import Run
from agent_events.service.bounds import check_ids
from agent_events.service.caller import Caller
from agent_events.service.file_viewer import Sight
from agent_events.service.following import RunEvents
from agent_events.service.links import Signer
from agent_events.service.service import DEFAULT_AGENT, Service


class Audience:
    """One request's caller, with the service. Only this folder holds one, since it has the bare store."""

    def __init__(self, service: Service, caller: Caller, base_url: str) -> None:
        self._base_url = base_url
        self.service = service
        self.caller = caller
        self.agent = DEFAULT_AGENT
        self.store = service.store
        self.policy = policy = service.policy
        self.scope = caller.scope
        self.filters = service.bus.filters
        own_view = policy.view_for(caller.owner) if policy.view_for else None
        self.view: Transforms = (
            [policy.view, own_view] if policy.view and own_view else policy.view or own_view
        )

    def signer(self) -> Signer:
        secret, lifetime = self.store.files.secret, self.policy.file_url_seconds
        return Signer.for_now(secret, self._base_url, self.scope, lifetime)

    def sight(self) -> Sight:
        return Sight(self.view, self.signer())

    def viewer(self, *, inline_files: bool = False) -> Viewer:
        """Makes a viewer that gives files as signed URLs, or with `inline_files` as a provider does."""
        return Viewer(self.view) if inline_files else self.sight().viewer()

    def new_run(self, thread_id: str | None, request: Request, /, **options: Any) -> Run:
        """Makes a run whose input is the request's messages and answers. `options` are `EventBus.run`'s."""
        check_ids(thread_id, options.get("run_id"))
        defaults = {
            "input": [*request.messages, *request.answers],
            "state": request.state,
            "request": request.model_copy(update={"messages": ()}),
        }
        options = defaults | options
        # The bus filters the input. The rest of the request goes to the model too.
        options["request"] = transformed_request(self.filters, options["request"])
        runner, context = self.service.runner, self.caller.context
        # On a provider's route the client has the history, and sends its request again by itself.
        is_providers = isinstance(getattr(options.get("history"), "history", None), Conversation)
        continuation = None if is_providers else runner.continuations.write(options["request"], context)
        terms = runner.terms(self.agent, None, continuation)
        return self.service.bus.run(thread_id, owner=self.scope, context=context, terms=terms, **options)

    async def start(self, run: Run) -> RunEvents:
        """Starts the agent on a run, and gives all the run's events, before any view."""
        events = RunEvents(self.service.followers, run)
        await self.service.start(run)
        return events
