"""Sessions, their runs and messages, and the journal of live runs."""

from typing import Any

import sqlalchemy as sa
from alembic.operations import Operations

revision = "0001"
down_revision = None

# Keys sort by their bytes on both databases.
KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
MOMENT = sa.DateTime(timezone=True)


def upgrade(op: Operations, prefix: str) -> None:
    def table(name: str, key: dict[str, Any], required: dict[str, Any], **optional: Any) -> None:
        op.create_table(
            prefix + name,
            *(sa.Column(column, kind, nullable=False) for column, kind in (key | required).items()),
            *(sa.Column(column, kind) for column, kind in optional.items()),
            sa.PrimaryKeyConstraint(*key),
        )

    def index(name: str, by: str, *columns: str, where: str | None = None, unique: bool = False) -> None:
        only = sa.text(where) if where else None
        op.create_index(
            f"{prefix}{name}_by_{by}",
            prefix + name,
            list(columns),
            unique=unique,
            sqlite_where=only,
            postgresql_where=only,
        )

    table(
        "sessions",
        {"id": KEY},
        {
            "status": sa.Text,
            "turns": sa.Integer,
            "created_at": MOMENT,
            "updated_at": MOMENT,
            "last_seq": sa.Integer,
        },
        owner=KEY,
        title=sa.Text,
    )
    index("sessions", "time", "updated_at", "id")
    index("sessions", "owner", "owner", "updated_at", "id", where="owner IS NOT NULL")

    table(
        "runs",
        {"session_id": KEY, "id": KEY},
        {
            "started_at": MOMENT,
            "updated_at": MOMENT,
            "first_seq": sa.Integer,
            "last_seq": sa.Integer,
            "cancel_requested": sa.Boolean,
        },
        owner=KEY,
        task_id=KEY,
        author=sa.Text,
        outcome=sa.Text,
        error_code=sa.Text,
        lease=KEY,
        lease_expires=sa.Double,
    )
    index("runs", "live_session", "session_id", where="outcome IS NULL", unique=True)
    index("runs", "lease", "lease", where="lease IS NOT NULL")
    index("runs", "time", "updated_at", "session_id", "first_seq")
    index("runs", "owner", "owner", "updated_at", "session_id", "first_seq", where="owner IS NOT NULL")
    index("runs", "task", "task_id", "session_id", "first_seq", where="task_id IS NOT NULL")

    table(
        "messages",
        {"session_id": KEY, "seq": sa.Integer},
        {"run_id": KEY, "id": KEY, "role": sa.Text, "created_at": MOMENT, "on_branch": sa.Boolean},
        owner=KEY,
        author=sa.Text,
        response_id=KEY,
        model=KEY,
        provider=sa.Text,
        finish_reason=sa.Text,
        error_code=sa.Text,
        input_tokens=sa.BigInteger,
        output_tokens=sa.BigInteger,
        cache_read_tokens=sa.BigInteger,
        cache_write_tokens=sa.BigInteger,
        reasoning_tokens=sa.BigInteger,
        time_to_first_text=sa.Double,
        time_to_first_chunk=sa.Double,
        duration=sa.Double,
        calls=sa.Integer,
        invalid_calls=sa.Integer,
        opened_after=sa.Integer,
        outline=sa.Text,
        # Long values come last, so that SQLite reads the others without them.
        text=sa.Text,
        body=sa.Text,
    )
    turns = "response_id IS NOT NULL"
    index("messages", "id", "id")
    index("messages", "response", "response_id", "created_at", "session_id", "seq", where=turns)
    index("messages", "time", "created_at", "session_id", "seq", where=turns)
    index(
        "messages",
        "owner",
        "owner",
        "created_at",
        "session_id",
        "seq",
        where=f"{turns} AND owner IS NOT NULL",
    )
    index("messages", "opening", "session_id", "opened_after", where="opened_after IS NOT NULL")

    table(
        "tool_calls",
        {"session_id": KEY, "seq": sa.Integer, "position": sa.Integer},
        dict.fromkeys(("message_id", "id", "name", "status", "executor", "tool_type", "arguments"), sa.Text),
    )
    table(
        "run_events",
        {"session_id": KEY, "seq": sa.Integer},
        {"run_id": KEY, "type": sa.Text, "created_at": MOMENT, "body": sa.Text},
    )
    table(
        "run_journal",
        {"session_id": KEY, "after_seq": sa.Integer, "tick": sa.Integer},
        {"message_id": KEY, "body": sa.Text},
    )
