"""A run as one response of the Responses API.

- A response has every field that Open Responses requires, with a default where the request had none. The
  stream follows OpenAI where the two differ: it has no `[DONE]`, and reasoning comes as
  `response.reasoning_text.delta`.
- Every item has its whole lifecycle, also with no deltas, and `content_index` restarts in each.
- Neighbouring texts are the parts of one message, which stays open beside a call in progress.
- Summaries that were read from a Responses stream go out as one summary, under their own item id. Other
  reasoning is raw `reasoning_text`. Encrypted content that comes after the next item began is only in the
  last event.
- Harmony's `browser`, `python` and MCP recipients become `web_search_call`, `code_interpreter_call` and
  `mcp_call` items.
- Item ids that we mint contain `_ae_`, so that they are never sent to OpenAI as its own.
"""

from collections.abc import Mapping
from typing import Any

from agent_events.translators.openai_responses.echo import echoed
from agent_events.translators.openai_responses.items import ItemWriter
from agent_events.translators.shared.provider.blocks import ResponseWriter
from agent_events.translators.shared.provider.encoder import ProviderEncoder
from agent_events.translators.shared.provider.scheduler import ProtocolTraits
from agent_events.translators.shared.provider.sdk import SdkTranslator, classes_by_type
from agent_events.translators.shared.provider.wire import openai_error_body


class ResponsesEncoder(ProviderEncoder):
    """Encodes a run as Responses SSE frames, or as the body of a response.

    The response echoes the settings in `request`, the client's body.
    """

    _traits = ProtocolTraits(keeps_order=True, marks_calls=True)
    _error_body = staticmethod(openai_error_body)

    def __init__(self, *, request: Mapping[str, Any] | None = None, **options: Any) -> None:
        super().__init__(**options)
        self._echo = echoed(request or {})

    def _new_writer(self, response_id: str, model: str) -> ResponseWriter:
        return ItemWriter(response_id, model, self._echo)


class ResponsesTranslator(SdkTranslator):
    """Translates a run to the SDK's stream events.

    With `stream=False`, it gives a `Response` or an `ErrorObject`.
    """

    _encoder_class = ResponsesEncoder

    def _load_classes(self) -> dict[str | None, Any]:
        from openai.types import ErrorObject, responses

        events = classes_by_type(responses.ResponseStreamEvent)
        return events | {"response": responses.Response, None: ErrorObject}
