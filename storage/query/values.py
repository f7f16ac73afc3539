"""What agents keep beyond a thread, such as a user's preferences: JSON values by owner, space and key."""

import json
from collections.abc import Mapping
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel

from agent_events.core.json import parse, well_formed
from agent_events.core.scope import Scope
from agent_events.storage.db import bulk
from agent_events.storage.db.schema import Tables, check_name
from agent_events.storage.db.threads import Condition, owned


def as_text(value: Any) -> str:
    return json.dumps(well_formed(value), separators=(",", ":"))


def read(connection: sa.Connection, tables: Tables, owner: str | None, space: str) -> dict[str, Any]:
    query = sa.select(*tables.values.c["key", "value"]).where(*_in_space(tables, owner, space))
    return {key: parse(value) for key, value in connection.execute(query)}


def write(
    connection: sa.Connection, tables: Tables, owner: str | None, space: str, texts: Mapping[str, str | None]
) -> None:
    """Stores each key's text, or deletes the key if that is None. It goes in order, so as not to deadlock."""
    table, in_space = tables.values, _in_space(tables, owner, space)
    index = (
        "(space, key) WHERE owner IS NULL" if owner is None else "(owner, space, key) WHERE owner IS NOT NULL"
    )
    for key, text in sorted(texts.items()):
        check_name("key", key)
        if text is None:
            connection.execute(table.delete().where(*in_space, table.c["key"] == key))
        else:
            row = {"owner": owner, "space": space, "key": key, "value": text}
            bulk.insert(connection, table, [row], f"ON CONFLICT {index} DO UPDATE SET value = excluded.value")


class Space(BaseModel):
    """One owner's values in one space, as a line of an export."""

    v: Literal[2] = 2
    owner: str | None
    space: str
    values: dict[str, Any]


def spaces(connection: sa.Connection, tables: Tables, owner: Scope) -> list[tuple[str | None, str]]:
    names = tables.values.c["owner", "space"]
    query = sa.select(*names).where(*owned(tables.values, owner)).distinct().order_by(*names)
    return [(row.owner, row.space) for row in connection.execute(query)]


def export_line(connection: sa.Connection, tables: Tables, owner: str | None, space: str) -> bytes:
    line = Space(owner=owner, space=space, values=read(connection, tables, owner, space))
    return f"{as_text(dict(line))}\n".encode()


def import_line(connection: sa.Connection, tables: Tables, line: Space) -> None:
    """Adds the keys that the database lacks. Its own values may be later ones."""
    stored = read(connection, tables, line.owner, line.space)
    new = {key: as_text(value) for key, value in line.values.items() if key not in stored}
    write(connection, tables, line.owner, line.space, new)


def _in_space(tables: Tables, owner: str | None, space: str) -> list[Condition]:
    check_name("space", space)
    return [*owned(tables.values, owner), tables.values.c.space == space]
