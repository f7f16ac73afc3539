"""Signatures on their way through a client that speaks a provider's protocol.

Such a client keeps one string for a signature and sends it back. Its own provider's goes as it is. Any
other is wrapped with its issuer's name, so that it returns to that issuer and to no other.

A signature on a call goes just before the call, or after it if the call was live. It is a `redacted_thinking`
block for Anthropic, and an empty reasoning item for Responses. Chat has Gemini's field `extra_content` for
it.

A client that speaks another protocol does not keep everything. These reach the provider again only where the
history comes from the database:

- built-in calls with their results, and the provider's own citations;
- Gemini's call ids and its signatures on text, which it does not demand;
- the ids of Responses items. The encrypted content is bound to the real id, so a reasoning item goes back
  with none, although the SDK's type asks for one;
- Anthropic's `container`, which is sent back with the results of a stored turn's calls.
"""

import base64

from agent_events.core.base_model import Model
from agent_events.core.json import dump
from agent_events.parts import Native, Reasoning, Signature

_PREFIX = "agent-events.1."


class _Wrapped(Model):
    signature: Signature
    native: Native | None = None
    text: str = ""


def for_client(protocol: str, signature: Signature, native: Native | None = None, text: str = "") -> str:
    """Returns the one string that the client keeps for a signature.

    A wrapped one holds the signed `text` in plain base64, since a client may send back only some of it. So
    pass only text that the client may read.
    """
    if signature.issuer == protocol:
        return signature.value
    wrapped = _Wrapped(signature=signature, native=native, text="" if signature.encrypted else text)
    return _PREFIX + base64.urlsafe_b64encode(dump(wrapped)).decode()


def from_client(protocol: str, value: str, *, encrypted: bool = False) -> Reasoning:
    """Returns all that the string holds. Raises ValueError for a wrapped signature that was damaged."""
    if not value.startswith(_PREFIX):
        return Reasoning(text="", signature=Signature(issuer=protocol, value=value, encrypted=encrypted))
    wrapped = _Wrapped.model_validate_json(base64.urlsafe_b64decode(value.removeprefix(_PREFIX)))
    return Reasoning(text=wrapped.text, signature=wrapped.signature, native=wrapped.native)
