"""Signatures on their way through a client that speaks a provider's protocol.

Such a client keeps one string for a signature and sends it back. Its own provider's goes as it is. Any
other is wrapped with its issuer's name, so that it returns to that issuer and to no other.
"""

import base64

from agent_events.jsontext import dump
from agent_events.model import Model
from agent_events.parts import Native, Signature

_PREFIX = "agent-events.1."


class _Wrapped(Model):
    signature: Signature
    native: Native | None = None


def for_client(protocol: str, signature: Signature, native: Native | None = None) -> str:
    if signature.issuer == protocol:
        return signature.value
    return _PREFIX + base64.urlsafe_b64encode(dump(_Wrapped(signature=signature, native=native))).decode()


def from_client(protocol: str, value: str, *, encrypted: bool = False) -> tuple[Signature, Native | None]:
    """Raises ValueError for a wrapped signature that was damaged."""
    if not value.startswith(_PREFIX):
        return Signature(issuer=protocol, value=value, encrypted=encrypted), None
    wrapped = _Wrapped.model_validate_json(base64.urlsafe_b64decode(value.removeprefix(_PREFIX)))
    return wrapped.signature, wrapped.native
