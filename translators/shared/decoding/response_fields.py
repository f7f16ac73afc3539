"""Keeps the response fields that we do not model, so that a client of the same protocol gets them back."""

from collections.abc import Collection, Mapping
from typing import Any

from agent_events.core.json import dump
from agent_events.parts import Native
from agent_events.reading.turn import TurnBuilder

Fields = dict[str, Any]


def only(fields: Mapping[str, Any], names: Collection[str]) -> Fields:
    return {name: fields[name] for name in names if fields.get(name) is not None}


def without(fields: Mapping[str, Any], names: Collection[str]) -> Fields:
    return {name: value for name, value in fields.items() if name not in names and value is not None}


def keep(turn: TurnBuilder, issuer: str, fields: Fields) -> None:
    """Stores the non-empty fields as `native` on the turn's final."""
    if kept := {name: value for name, value in fields.items() if value not in ({}, [], "")}:
        turn.native = Native(issuer=issuer, data=kept)


def counted(turn: TurnBuilder, value: Any) -> Any:
    """Returns a value that a decoder collects, after counting it toward the turn's size."""
    turn.spend(len(dump(value)))
    return value
