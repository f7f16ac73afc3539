"""The OpenAI Agents SDK's `stream_events`. Whatever the model, its responses come as Responses events."""

from typing import Any

from agent_events.frameworks.shared.addresses import model_url
from agent_events.frameworks.shared.decoder import AgentRun, is_from, raised_in
from agent_events.reading.reader import plain
from agent_events.reading.turn import TurnBuilder, Turns
from agent_events.translators.openai_responses.decoder import ResponsesDecoder

SOURCE = "openai-agents"
# The SDK's placeholder for an id that Responses requires and a Chat model does not give.
FAKE_ID = "__fake_id__"


class OpenAiAgentsDecoder:
    """Decodes an agent run: a turn for each model response, and the tool results between them."""

    takes_objects = True

    def __init__(self, turns: Turns) -> None:
        self._turns = turns
        self._run = AgentRun(turns)
        self._author: str | None = None
        self._model: Any = None
        self._open: tuple[ResponsesDecoder, TurnBuilder] | None = None

    @staticmethod
    def recognizes(frame: Any) -> bool:
        return str(getattr(frame, "type", "")).endswith("_event") and is_from("agents", frame)

    @staticmethod
    def blames_agent(exception: BaseException) -> bool:
        is_models = raised_in(exception, "agents.models", "agents.extensions.models")
        return raised_in(exception, "agents.result") and not is_models

    def feed(self, event: Any) -> None:
        match event.type:
            case "raw_response_event":
                self._read_response_event(plain(event.data))
            case "agent_updated_stream_event":
                self._author, self._model = event.new_agent.name, event.new_agent.model
            case "run_item_stream_event" if event.name in ("tool_output", "handoff_occured"):
                self._read_result(event.item)

    def close(self) -> None:
        if self._open:
            self._open[0].close()

    def _read_response_event(self, frame: dict[str, Any]) -> None:
        if frame["type"] == "response.created":
            self._finish()  # a request that failed is being tried again
        if self._open is None:
            decoder, turn = self._open = ResponsesDecoder(self._turns), self._turns.open[-1]
            turn.author = self._author or turn.author
            turn.requested_model = turn.requested_model or model_name(self._model)
            turn.url = turn.url or model_url(self._model)
            turn.chunk_arrived()
        decoder, turn = self._open
        decoder.feed(_without_fakes(frame))
        if turn.over:
            self._finish()

    def _finish(self) -> None:
        if self._open:
            (decoder, turn), self._open = self._open, None
            decoder.close()
            self._run.finish(turn)

    def _read_result(self, item: Any) -> None:
        """Reads a result as the model is given it, which is the tool's value as text."""
        fields = plain(item.raw_item)
        self._run.result(fields.get("call_id"), None, fields.get("output"), author=self._author)


def model_name(model: Any) -> str | None:
    name = getattr(model, "model", model)
    return name if isinstance(name, str) else None


def _without_fakes(frame: dict[str, Any]) -> dict[str, Any]:
    """Strips the SDK's placeholder ids and `provider_data` from a Responses event, in place."""
    if frame["type"] == "response.output_item.added" and frame["item"].get("id") == FAKE_ID:
        # The SDK goes on writing to this item while its event waits to be read.
        frame["item"] |= {"summary": [], "content": []} if frame["item"]["type"] == "reasoning" else {}
    response = frame.get("response") or {}
    for fields in (frame, response, frame.get("item") or {}, *(response.get("output") or ())):
        fields.pop("provider_data", None)
        for name in ("id", "item_id"):
            if fields.get(name) == FAKE_ID:
                del fields[name]
    return frame
