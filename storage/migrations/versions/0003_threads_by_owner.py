"""Gives each session a thread id, which is unique for its owner, and agents a place for their values."""

import secrets
from typing import Any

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
    # An operator may have only an id, and not know what it belongs to.
    index("sessions", "other_thread", "thread_id", where="thread_id != id")
    index("runs", "trace", "trace_id", where="trace_id IS NOT NULL")
    op.create_index(f"{prefix}runs_by_id", prefix + "runs", ["id"])

    op.create_table(
        prefix + "agent_values",
        sa.Column("owner", KEY),
        sa.Column("space", KEY, nullable=False),
        sa.Column("key", KEY, nullable=False),
        sa.Column("value", sa.Text, nullable=False),
    )
    index("agent_values", "key", "owner", "space", "key", where="owner IS NOT NULL", unique=True)
    index("agent_values", "unowned_key", "space", "key", where="owner IS NULL", unique=True)
    _add_queue(op, prefix)
    index("jobs", "failing_run", "session_id", "run_id", where="failures > 0")
    _add_company(op, prefix)
    _add_files(op, prefix)
    _add_search(op, prefix)


def _add_queue(op: Operations, prefix: str) -> None:
    """Adds what lets a run outlive its worker, the waiting messages, and the jobs."""
    for column in (
        sa.Column("agent", KEY),
        sa.Column("attempt", sa.Integer, nullable=False, server_default="1"),
        sa.Column("attempt_seq", sa.Integer),
        sa.Column("failed_attempts", sa.Integer, nullable=False, server_default="0"),
        sa.Column("continuation", sa.Text),
        sa.Column("reports_end", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("cancel_reason", sa.Text),
    ):
        op.add_column(prefix + "runs", column)
    op.add_column(prefix + "sessions", sa.Column("withdrawn", sa.Text))

    op.create_table(
        prefix + "inbox",
        sa.Column("session_id", KEY, primary_key=True),
        sa.Column("run_id", KEY, primary_key=True),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("owner", KEY),
        sa.Column("agent", KEY, nullable=False),
        sa.Column("input", sa.Text, nullable=False),
        sa.Column("continuation", sa.Text, nullable=False),
        *(sa.Column(name, sa.Boolean, nullable=False) for name in ("steers", "is_held", "is_reply")),
        sa.Column("steered_run_id", KEY),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_index(f"{prefix}inbox_by_owner", prefix + "inbox", ["owner"])

    op.create_table(
        prefix + "jobs",
        sa.Column("id", KEY, primary_key=True),
        sa.Column("kind", KEY, nullable=False),
        sa.Column("agent", KEY),
        sa.Column("owner", KEY),
        sa.Column("session_id", KEY, nullable=False),
        sa.Column("run_id", KEY),
        sa.Column("details", sa.Text, nullable=False),
        sa.Column("due_at", sa.Double, nullable=False),
        sa.Column("holder", sa.Text),
        sa.Column("failures", sa.Integer, nullable=False),
        sa.Column("error", sa.Text),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_index(f"{prefix}jobs_by_time", prefix + "jobs", ["due_at"])
    op.create_index(f"{prefix}jobs_by_owner", prefix + "jobs", ["owner", "kind", "due_at"])


def _add_files(op: Operations, prefix: str) -> None:
    """Adds the files, their uses and their bytes, and the secret that signs their URLs."""
    moment = sa.DateTime(timezone=True)

    def index(table: str, by: str, column: str, where: str | None = None) -> None:
        only = sa.text(where) if where else None
        op.create_index(
            f"{prefix}{table}_by_{by}", prefix + table, [column], sqlite_where=only, postgresql_where=only
        )

    op.create_table(
        prefix + "files",
        sa.Column("id", KEY, primary_key=True),
        sa.Column("owner", KEY),
        sa.Column("digest", KEY, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("blob", KEY, nullable=False),
        sa.Column("expires_at", moment),
    )
    index("files", "owner", "owner")
    index("files", "digest", "digest")
    index("files", "expiry", "expires_at", where="expires_at IS NOT NULL")
    op.create_table(
        prefix + "file_uses",
        *(sa.Column(name, KEY, primary_key=True) for name in ("session_id", "file_id", "waiting_run_id")),
    )
    index("file_uses", "file", "file_id")
    index("file_uses", "waiting", "session_id", where="waiting_run_id != ''")
    op.create_table(
        prefix + "file_chunks",
        sa.Column("blob", KEY, primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        prefix + "loose_blobs",
        sa.Column("blob", KEY, primary_key=True),
        sa.Column("delete_at", moment, nullable=False),
    )
    settings = op.create_table(
        prefix + "file_settings", sa.Column("secret", KEY, primary_key=True), sa.Column("url", sa.Text)
    )
    op.bulk_insert(settings, [{"secret": secrets.token_hex(32)}])


def _add_company(op: Operations, prefix: str) -> None:
    """Adds each session's agent and organisation, and the ledger of usage."""
    op.add_column(prefix + "sessions", sa.Column("agent", KEY))
    op.add_column(prefix + "sessions", sa.Column("org", KEY))
    op.create_table(
        prefix + "ledger",
        sa.Column("created_at", sa.DateTime(timezone=True), primary_key=True),
        sa.Column("message_id", KEY, primary_key=True),
        *(sa.Column(name, KEY) for name in ("owner", "org", "agent")),
        *(sa.Column(name, sa.BigInteger) for name in ("input_tokens", "output_tokens")),
        sa.Column("cost", sa.Double),
    )
    # With the amounts in them, a sum reads only its index.
    amounts = ("created_at", "input_tokens", "output_tokens", "cost")
    for table, first, others in (
        ("sessions", "org", ("updated_at", "id")),
        ("ledger", "owner", amounts),
        ("ledger", "org", amounts),
    ):
        name, only = f"{prefix}{table}_by_{first}", sa.text(f"{first} IS NOT NULL")
        op.create_index(name, prefix + table, [first, *others], sqlite_where=only, postgresql_where=only)


def _add_search(op: Operations, prefix: str) -> None:
    """Adds the folded texts and their index, in place of the folded columns."""
    op.drop_column(prefix + "messages", "search_text")
    op.drop_column(prefix + "sessions", "search_title")
    texts, index = prefix + "search_texts", prefix + "search_index"
    columns = (
        sa.Column("session_id", KEY, nullable=False),
        sa.Column("seq", sa.Integer, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
    )
    if op.get_bind().dialect.name == "sqlite":
        # VACUUM may change a rowid that has no name.
        id = sa.Column("id", sa.Integer, primary_key=True)
        op.create_table(texts, id, *columns, sa.UniqueConstraint("session_id", "seq"))
        op.execute(f"CREATE VIRTUAL TABLE {index} USING fts5(grams, content='', detail=none, tokenize=ascii)")
    else:
        grams = sa.Column[Any]("grams", sa.ARRAY(sa.Integer), nullable=False)
        op.create_table(texts, *columns, grams, sa.PrimaryKeyConstraint("session_id", "seq"))
        # Each search reads the whole list of pending entries, and a run's commit may have to empty it.
        op.execute(f"CREATE INDEX {index} ON {texts} USING gin (grams) WITH (gin_pending_list_limit = 512)")
