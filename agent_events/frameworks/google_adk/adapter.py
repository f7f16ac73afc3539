"""Runs an ADK runner for one run, on a session that has the branch's events."""

from collections.abc import AsyncIterator, Collection
from copy import copy
from typing import Any

from agent_events.core.ids import new_id
from agent_events.core.json import dump, parse, parse_object
from agent_events.events import Answer, Interrupt, RunEnd
from agent_events.frameworks.google_adk.contents import as_contents, open_calls
from agent_events.frameworks.google_adk.decoder import tool_calls_around
from agent_events.frameworks.google_adk.plugin import NO_RESULT_YET, client_plugin
from agent_events.frameworks.shared.approvals import Approval
from agent_events.frameworks.shared.base import FrameworkAgent
from agent_events.frameworks.shared.conversation import Conversation
from agent_events.frameworks.shared.decoder import approval_request, as_json

# The calls by which ADK itself asks the user.
_CONFIRMATION, _INPUT = "adk_request_confirmation", "adk_request_input"
_DEFAULT_HINT = "Please approve or reject the tool call"


class GoogleAdkAgent(FrameworkAgent):
    """Serves an ADK agent, app or runner.

    `context` is a dict, which tools find in the state under `temp:` and its keys. `config` is a `RunConfig`,
    or its fields.
    """

    _source = "google-adk"
    _content_keys = ("args", "response", "state_delta", "output", "custom_metadata", "set_model_response")

    def __init__(
        self, agent: Any, *, context: Any = None, config: Any = None, state: Collection[str] = ()
    ) -> None:
        from google.adk.apps import App
        from google.adk.runners import InMemoryRunner, Runner

        if not isinstance(agent, Runner):
            agent = (
                InMemoryRunner(app=agent)
                if isinstance(agent, App)
                else InMemoryRunner(node=agent, app_name=agent.name)
            )
        super().__init__(agent, context=context, config=config, state=state)

    async def aclose(self) -> None:
        await self._agent.close()

    async def _answer(self, conversation: Conversation, context: Any, config: Any) -> None:
        from google.adk.events import Event
        from google.adk.sessions import InMemorySessionService

        events = (
            conversation.recall(lambda saved: [Event.model_validate_json(dump(each)) for each in saved]) or []
        )
        service = self._agent.session_service
        session = await self._session(conversation, events)
        address = {"app_name": session.app_name, "user_id": session.user_id, "session_id": session.id}
        try:
            message = await self._catch_up(conversation, session)
            changes = {
                key: value
                for key, value in conversation.state.items()
                if session.state.get(key, ...) != value
            }
            changes |= {f"temp:{key}": value for key, value in (context or {}).items()}
            await conversation.share(session.state | changes)
            stream = self._runner(conversation, session.id).run_async(
                user_id=session.user_id,
                session_id=session.id,
                new_message=message,
                state_delta=changes or None,
                run_config=_run_config(config),
            )
            relay = _Relay(conversation, self._agent.agent)
            if await conversation.publish_stream(stream, relay):
                await relay.finish()
                saved = [_as_json(event) for event in (await service.get_session(**address)).events]
                await conversation.save(
                    saved, {"session": session.id, "last": saved[-1]["id"], "asked": relay.asked}
                )
        finally:
            # Our checkpoints have all of it, as the filters left it, and they go when the thread is deleted.
            if type(service) is InMemorySessionService or not conversation.run.keeps_checkpoints:
                await service.delete_session(**address)

    async def _session(self, conversation: Conversation, events: list[Any]) -> Any:
        """Returns the session that ends at the checkpoint. If that one has moved on, this makes a fork."""
        service, ids = self._agent.session_service, conversation.ids
        owner = {"app_name": self._agent.app_name, "user_id": conversation.run.owner or "anonymous"}
        existing = await service.get_session(**owner, session_id=ids["session"]) if ids else None
        if existing and existing.events and existing.events[-1].id == ids["last"]:
            return existing
        session = await service.create_session(
            **owner, session_id=ids["session"] if ids and not existing else new_id()
        )
        for event in events:
            # The user's and the app's state belong to no session, and may have changed since.
            changes = event.actions.state_delta.items()
            event.actions.state_delta = {
                key: value for key, value in changes if not key.startswith(("user:", "app:"))
            }
            await service.append_event(session, event)
        return session

    async def _catch_up(self, conversation: Conversation, session: Any) -> Any:
        """Adds what is new to the session, except for the last message, which it returns for the run."""
        from google.adk.events import Event
        from google.genai import types

        waiting = {
            key: name
            for key, name in open_calls(session.events).items()
            if name not in (_CONFIRMATION, _INPUT)
        }
        new = await conversation.catch_up(waiting)
        contents = as_contents(new)
        if replies := [
            _reply(conversation.ids["asked"][asked.interrupt_id], asked, answer)
            for asked, answer in conversation.answers
        ]:
            # ADK keeps a message with such a reply from the model, so results go in another.
            contents.append((None, types.Content(role="user", parts=replies)))
        if not contents:
            return None
        *earlier, (_, message) = contents
        root = self._agent.agent
        invocation_id = session.events[-1].invocation_id if conversation.is_resuming else new_id()
        for author, content in earlier:
            is_users = content.role == "user" and (replies or not content.parts[0].function_response)
            author = "user" if is_users else author if _find(root, author) else root.name
            event = Event(invocation_id=invocation_id, author=author, content=content)
            await self._agent.session_service.append_event(session, event)
        return message

    def _runner(self, conversation: Conversation, session_id: str) -> Any:
        runner = copy(self._agent)
        runner.plugin_manager = copy(runner.plugin_manager)
        runner.plugin_manager.plugins = [
            client_plugin(conversation, session_id),
            *runner.plugin_manager.plugins,
        ]
        return runner


class _Relay:
    """Takes out of the stream what ADK says to its own clients, and publishes it in our terms."""

    def __init__(self, conversation: Conversation, root: Any) -> None:
        self._conversation = conversation
        self._root = root
        self._interrupts: list[Interrupt] = []
        self._pending: list[str] = []
        self._output: Any = None
        self.asked: dict[str, str] = {}
        """The name of ADK's call behind each interrupt."""

    async def __call__(self, event: Any) -> AsyncIterator[Any]:
        parts = (event.content and event.content.parts) or []
        kept = [part for part in parts if not self._takes(part, event)]
        if kept and event.author != "user" and not tool_calls_around(event):
            await self._conversation.set_steps([event.author])
        if len(kept) < len(parts):
            event = event.model_copy(update={"content": event.content.model_copy(update={"parts": kept})})
        yield event
        if not event.partial:
            await self._conversation.share(event.actions.state_delta)
            self._note_output(event)

    def _takes(self, part: Any, event: Any) -> bool:
        if response := part.function_response:
            if response.response == NO_RESULT_YET:
                self._pending.append(response.id)
                return True
            self._pending = [call_id for call_id in self._pending if call_id != response.id]
            return response.id in event.actions.requested_tool_confirmations
        if not (call := part.function_call) or event.partial:
            return False
        if call.name not in (_CONFIRMATION, _INPUT):
            self._pending += [call.id] if call.id in (event.long_running_tool_ids or ()) else []
            return False
        self._interrupts.append(_interrupt(call))
        self.asked[call.id] = call.name
        return True

    def _note_output(self, event: Any) -> None:
        """Keeps a workflow's last output, or the last answer of an agent that has an output schema."""
        parts = (event.content and event.content.parts) or []
        text = "".join(part.text for part in parts if part.text and not part.thought)
        if event.output is not None and not isinstance(event.output, str):
            self._output = event.output
        elif text:
            has_schema = getattr(_find(self._root, event.author), "output_schema", None)
            self._output = parse_object(text) if has_schema else None

    async def finish(self) -> None:
        """Tells the run what waits for the client, if anything does. A task agent's open call does not."""
        self._conversation.run.result = as_json(self._output)
        end = RunEnd(outcome="input_required", pending_call_ids=tuple(self._pending))
        await self._conversation.run.turn([*self._interrupts, end])


def _interrupt(call: Any) -> Interrupt:
    arguments = as_json(call.args or {})
    if call.name == _INPUT:
        return Interrupt(
            interrupt_id=call.id,
            reason="input_required",
            message=arguments.get("message"),
            payload=arguments.get("payload"),
            response_schema=arguments.get("response_schema") or arguments.get("responseSchema"),
        )
    original, confirmation = arguments["originalFunctionCall"], arguments["toolConfirmation"]
    hint = confirmation.get("hint", "")
    return approval_request(
        original["id"],
        original["name"],
        original.get("args", {}),
        interrupt_id=call.id,
        message=None if hint.startswith(_DEFAULT_HINT) else hint,
        payload=confirmation.get("payload"),
    )


def _reply(name: str, asked: Interrupt, answer: Answer) -> Any:
    from google.genai import types

    fields = answer.payload if isinstance(answer.payload, dict) else {"result": answer.payload}
    if name == _CONFIRMATION:
        approval = Approval.of(
            answer.model_copy(update={"payload": fields["confirmed"]}) if "confirmed" in fields else answer
        )
        fields = {"confirmed": approval.is_given_unedited, "payload": fields.get("payload")}
    return types.Part(
        function_response=types.FunctionResponse(id=asked.interrupt_id, name=name, response=fields)
    )


def _run_config(config: Any) -> Any:
    from google.adk.agents.run_config import RunConfig, StreamingMode

    config = config if isinstance(config, RunConfig) else RunConfig(**config or {})
    is_chosen = "streaming_mode" in config.model_fields_set
    return config if is_chosen else config.model_copy(update={"streaming_mode": StreamingMode.SSE})


def _find(root: Any, name: str | None) -> Any:
    return root.find_agent(name) if name and hasattr(root, "find_agent") else None


def _as_json(event: Any) -> Any:
    return parse(event.model_dump_json(exclude_none=True, fallback=str))
