"""The ids that we mint."""

import os

from uuid_utils import uuid7


def new_id() -> str:
    """Returns a version 7 UUID. Those of one process sort in the order they were made."""
    return str(uuid7())


def new_prefixed_id(prefix: str) -> str:
    """Returns a stand-in for a provider's id, plain enough for OpenAI and Anthropic to take back."""
    return f"{prefix}_{os.urandom(12).hex()}"
