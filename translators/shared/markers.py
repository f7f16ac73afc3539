"""Our own markers in a provider's data, which pass between a reader, an encoder and a writer.

Clients and databases keep them, so their spellings cannot change. Only this module knows those.
"""

from typing import Any

from agent_events.parts import Native, Opaque, Reasoning

Json = dict[str, Any]

IN_REASONING_FIELD = Native(issuer="openai-chat", data={"field": "reasoning"})
"""On reasoning that came in a Chat message's `reasoning`, and not under its other names."""

FOREIGN_CITATION = {"encrypted_index": ""}
"""In a citation that an Anthropic client got from another provider, which Anthropic would refuse."""

_MINTED = "_ae_"
_MESSAGE_FIELDS = "message_fields"


def is_in_reasoning_field(part: Reasoning) -> bool:
    return part.native == IN_REASONING_FIELD


def is_foreign_citation(citation: Json) -> bool:
    return FOREIGN_CITATION.items() <= citation.items()


def minted_item_id(prefix: str, response_id: str, index: int) -> str:
    """Makes the id of a Responses item that has none from OpenAI."""
    return f"{prefix}{_MINTED}{response_id.replace('-', '')}_{index}"


def is_minted(item_id: str) -> bool:
    return _MINTED in item_id


def message_fields_part(issuer: str, fields: Json) -> Opaque:
    """Makes the part that carries a message's own fields, where we do not model them."""
    return Opaque(issuer=issuer, block={_MESSAGE_FIELDS: fields})


def message_fields(part: Opaque) -> Json:
    """Returns the fields of a part from `message_fields_part`, and nothing for a real block."""
    return {} if "type" in part.block else part.block.get(_MESSAGE_FIELDS) or {}
