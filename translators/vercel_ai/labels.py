"""The labels that tie a part of the AI SDK's UI message to our turn or result.

They are in the part's `providerMetadata`, which the client keeps and sends back.
"""

from typing import Any

from agent_events.translators.shared.metadata import without_nulls

PROVIDER = "agent-events"


def labels(message_id: str, **fields: Any) -> dict[str, Any]:
    return {PROVIDER: {"message_id": message_id} | without_nulls(fields)}
