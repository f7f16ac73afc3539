"""Whose sessions a call may reach."""

from enum import Enum
from typing import Final


class Everyone(Enum):
    EVERYONE = "everyone"

    __hash__ = object.__hash__  # it is part of many keys, and an enum's own hash is a call in Python


EVERYONE: Final = Everyone.EVERYONE
"""The operator's scope. It is a value of its own, so that a missing name never opens every owner's data."""

Scope = str | None | Everyone
"""An owner's name, None for the sessions that have no owner, or `EVERYONE`."""
