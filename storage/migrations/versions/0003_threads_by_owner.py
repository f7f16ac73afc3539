"""Gives each session a thread id, which is unique for its owner, and agents a place for their values."""

import sqlalchemy as sa
from alembic.operations import Operations

revision = "0003"
down_revision = "0002"

# Keys sort by their bytes on both databases.
KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade(op: Operations, prefix: str) -> None:
    def index(table: str, by: str, *columns: str, where: str, unique: bool = False) -> None:
        name, only = f"{prefix}{table}_by_{by}", sa.text(where)
        op.create_index(
            name, prefix + table, list(columns), unique=unique, sqlite_where=only, postgresql_where=only
        )

    op.add_column(prefix + "sessions", sa.Column("thread_id", KEY))
    op.add_column(prefix + "sessions", sa.Column("revisions", sa.Integer, nullable=False, server_default="0"))
    op.execute(f"UPDATE {prefix}sessions SET thread_id = id")
    # To a unique index no two NULLs are equal, so the sessions with no owner need one of their own.
    index("sessions", "thread", "owner", "thread_id", where="owner IS NOT NULL", unique=True)
    index("sessions", "unowned_thread", "thread_id", where="owner IS NULL", unique=True)

    op.create_table(
        prefix + "agent_values",
        sa.Column("owner", KEY),
        sa.Column("space", KEY, nullable=False),
        sa.Column("key", KEY, nullable=False),
        sa.Column("value", sa.Text, nullable=False),
    )
    index("agent_values", "key", "owner", "space", "key", where="owner IS NOT NULL", unique=True)
    index("agent_values", "unowned_key", "space", "key", where="owner IS NULL", unique=True)
