"""The tables. `docs/schema.md` describes them, and `migrations/` makes them.

What is for the store's own use is described here. In `runs`:

- `request_hash`, `history_hash`: on the provider routes, hashes of the conversation as the request gave it,
  and up to the run's end. A later request finds its session by them.
- `lease`, `lease_expires`: the writer's token, and the Unix time after which another process may take the
  run. A run that waits for a worker has no token, and is given up at that time.
- `worker`: names the process that runs it, so that a restarted server can tell when that process is certainly
  dead.
- `attempt`, `attempt_seq`, `failed_attempts`: how many workers it has had, where the latest began, and how
  many in a row finished no step.
- `continuation`: what another worker needs of its request, as JSON. It is null once the run has ended.
- `agent`, `reports_end`: the name under which its agent is served, and whether `on_run_end` is to hear of it.

In `messages`:

- `opened_after`, `outline`: where its parts first showed among other events, so that parallel turns reload in
  their live order. Null when the final alone tells.

`run_journal`: the merged deltas of turns that have no final yet. A turn's rows go in the commit that stores
its final.

- `session_id`, `after_seq`, `tick`: the key: the event that the delta followed, and its place among the run's
  deltas.
- `message_id`, `body`: the turn, and the delta.

`inbox`: messages that wait for their thread. A row goes in the commit that stores its run's input.

- `session_id`, `run_id`: the key, with the id that its run will have.
- `owner`, `agent`, `created_at`, `continuation`: as in `runs`.
- `input`: its events after the filters, as JSON Lines.
- `is_reply`, `position`: the order: answers and results first, and then by position.
- `is_held`, `steers`, `steered_run_id`: whether it waits behind a question, whether it steers, and the run
  that is taking it.

`jobs`: work that is due. A row goes once the work is done, and outlives its session.

- `id`, `kind`, `details`: `advance` takes a run over or starts a waiting message, `run_end` calls the
  hook, and `forget` has an agent delete its own copy of a session.
- `session_id`, `run_id`, `owner`, `agent`, `created_at`: only a worker that serves the agent takes it. Only
  `run_end` names a run.
- `due_at`, `holder`: the Unix time of its next try, and the token of the worker that has it.
- `failures`, `error`: how often it has failed, and the class of the last exception.

`search_texts`: what search compares. A withdrawn message has no row.

- `session_id`, `seq`: the message. A title has the `seq` 0.
- `text`: its text and its feedback's comment, a line each, in lower case and without marks.
- `id`, `grams`: on SQLite, its `rowid` in the index. On PostgreSQL, its keys there.

`search_index` is an FTS5 table on SQLite, and a GIN index on PostgreSQL, which needs no extension. It holds
no words. Its keys, `grams`, are 20-bit hashes of every four characters in a word, or of every two in Chinese,
Japanese and Korean. A deleted text's keys stay on disk until SQLite merges the index, which `erase` makes it
do, or until PostgreSQL vacuums.

A row of each table of files:

- `files`: one `owner`'s file, with its `id`, `digest`, `size` and `blob`. An unused upload has `expires_at`.
- `file_uses`: a `session_id` that refers to a `file_id`. For a waiting message it has a `waiting_run_id`.
- `file_chunks`: one MiB of a `blob`'s `data`, at a `position`.
- `loose_blobs`: a `blob` that no file names, with its `delete_at`.
- `file_settings`: the `secret` that signs URLs, and the `url` of `--files`.

`agent_events_version` has Alembic's `version_num`.
"""

import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import sqlalchemy as sa

from agent_events.core.json import whole_characters

NAME_LENGTH = 255


def plain(text: str) -> str:
    """Replaces what one of the databases cannot hold: NUL, and half a surrogate pair."""
    return whole_characters(text).replace("\0", "\ufffd")


def is_stored_as_it_is(texts: Iterable[str | None]) -> bool:
    """Tells at a glance that neither `Plain` nor `Label` would change any of the texts."""
    given = list(filter(None, texts))
    if max(map(len, given), default=0) > NAME_LENGTH:
        return False
    return (joined := "".join(given)).isascii() and "\0" not in joined


def check_name(what: str, name: str | None) -> None:
    """Refuses a name that could not be stored exactly, since names decide access."""
    if name is not None and (len(name) > NAME_LENGTH or plain(name) != name):
        raise ValueError(
            f"The {what} must be valid Unicode with no NUL, of at most {NAME_LENGTH} characters."
        )


class Plain(sa.TypeDecorator[str]):
    """Text to query. The exact text is in the row's `body`."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and plain(value)


class Label(sa.TypeDecorator[str]):
    """Plain text that is short enough to index."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and plain(value[:NAME_LENGTH])


class Moment(sa.TypeDecorator[datetime]):
    """A time in UTC, which SQLite stores without its zone."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def bind_processor(self, dialect: sa.Dialect) -> Callable[[Any], Any] | None:
        return _as_sqlite_text if dialect.name == "sqlite" else super().bind_processor(dialect)

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and (value if value.tzinfo else value.replace(tzinfo=UTC))


@lru_cache(maxsize=1024)  # a commit writes each time to several tables
def _as_sqlite_text(moment: datetime | None) -> str | None:
    """Writes what SQLAlchemy would, in a third of its time."""
    return moment.astimezone(UTC).isoformat(" ", "microseconds").removesuffix("+00:00") if moment else None


class Tables:
    """The columns as statements need them. Keys and indexes have their one home in the migrations."""

    def __init__(self, prefix: str) -> None:
        if not re.fullmatch(r"([a-z_][a-z0-9_]{0,29})?", prefix):
            raise ValueError("A table prefix is at most 30 lower-case letters, digits and underscores.")
        self.prefix = prefix
        self._metadata = sa.MetaData()
        self.version = self._table("agent_events_version", version_num=sa.Text)
        self.sessions = self._table(
            "sessions",
            id=Plain,
            owner=sa.Text,
            title=Label,
            status=Label,
            turns=sa.Integer,
            created_at=Moment,
            updated_at=Moment,
            last_seq=sa.Integer,
            archived=sa.Boolean,
            forked_from=Plain,
            edited_at=Moment,
            metadata=sa.Text,
            revisions=sa.Integer,
            thread_id=Plain,
            agent=Label,
            org=sa.Text,
            withdrawn=sa.Text,
        )
        self.ledger = self._table(
            "ledger",
            created_at=Moment,
            message_id=Label,
            owner=sa.Text,
            org=sa.Text,
            agent=Label,
            input_tokens=sa.BigInteger,
            output_tokens=sa.BigInteger,
            cost=sa.Double,
        )
        self.runs = self._table(
            "runs",
            session_id=Plain,
            id=Plain,
            owner=sa.Text,
            task_id=Label,
            author=Label,
            outcome=Label,
            error_code=Label,
            started_at=Moment,
            updated_at=Moment,
            first_seq=sa.Integer,
            last_seq=sa.Integer,
            lease=sa.Text,
            lease_expires=sa.Double,
            cancel_requested=sa.Boolean,
            exception_type=Label,
            trace_id=Label,
            history_hash=Label,
            request_hash=Label,
            worker=Label,
            agent=Label,
            attempt=sa.Integer,
            attempt_seq=sa.Integer,
            failed_attempts=sa.Integer,
            continuation=sa.Text,
            reports_end=sa.Boolean,
            cancel_reason=Label,
        )
        self.messages = self._table(
            "messages",
            session_id=Plain,
            seq=sa.Integer,
            run_id=sa.Text,
            owner=sa.Text,
            id=Label,
            role=sa.Text,
            author=Label,
            text=Plain,
            created_at=Moment,
            on_branch=sa.Boolean,
            response_id=Label,
            model=Label,
            provider=Label,
            finish_reason=Label,
            error_code=Label,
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
            body=sa.Text,
            subagent_id=Label,
            private=Plain,
            requested_model=Label,
            cost=sa.Double,
            exception_type=Label,
            call_id=Label,
            call_failed=sa.Boolean,
            call_duration=sa.Double,
            feedback_score=sa.Integer,
            feedback_at=Moment,
            feedback_comment=Plain,
        )
        # Only SQLite stores `id`, and only PostgreSQL `grams`.
        self.search_texts = self._table(
            "search_texts", id=sa.Integer, session_id=Plain, seq=sa.Integer, text=sa.Text, grams=sa.Text
        )
        self.search_index = self._table("search_index", grams=sa.Text)
        """The FTS5 table, on SQLite."""
        self.tool_calls = self._table(
            "tool_calls",
            session_id=Plain,
            seq=sa.Integer,
            position=sa.Integer,
            message_id=Label,
            id=Label,
            name=Label,
            arguments=Plain,
            status=sa.Text,
            executor=sa.Text,
            tool_type=Label,
        )
        self.events = self._table(
            "run_events",
            session_id=Plain,
            seq=sa.Integer,
            run_id=sa.Text,
            type=sa.Text,
            created_at=Moment,
            body=sa.Text,
            on_branch=sa.Boolean,
        )
        self.journal = self._table(
            "run_journal",
            session_id=Plain,
            after_seq=sa.Integer,
            tick=sa.Integer,
            message_id=Label,
            body=sa.Text,
        )
        self.inbox = self._table(
            "inbox",
            session_id=Plain,
            run_id=Plain,
            position=sa.Integer,
            owner=sa.Text,
            agent=Label,
            input=sa.Text,
            continuation=sa.Text,
            steers=sa.Boolean,
            is_held=sa.Boolean,
            is_reply=sa.Boolean,
            steered_run_id=Plain,
            created_at=Moment,
        )
        self.jobs = self._table(
            "jobs",
            id=Plain,
            kind=sa.Text,
            agent=Label,
            owner=sa.Text,
            session_id=Plain,
            run_id=Plain,
            details=sa.Text,
            due_at=sa.Double,
            holder=sa.Text,
            failures=sa.Integer,
            error=Label,
            created_at=Moment,
        )
        self.values = self._table("agent_values", owner=sa.Text, space=sa.Text, key=sa.Text, value=sa.Text)
        self.files = self._table(
            "files",
            id=sa.Text,
            owner=sa.Text,
            digest=sa.Text,
            size=sa.BigInteger,
            blob=sa.Text,
            expires_at=Moment,
        )
        self.file_uses = self._table("file_uses", session_id=Plain, file_id=sa.Text, waiting_run_id=sa.Text)
        self.file_chunks = self._table("file_chunks", blob=sa.Text, position=sa.Integer, data=sa.LargeBinary)
        self.loose_blobs = self._table("loose_blobs", blob=sa.Text, delete_at=Moment)
        self.file_settings = self._table("file_settings", secret=sa.Text, url=sa.Text)

    def _table(self, name: str, /, **columns: Any) -> sa.Table:
        return sa.Table(self.prefix + name, self._metadata, *map(sa.Column, columns, columns.values()))


@lru_cache(maxsize=8)
def tables_with(prefix: str) -> Tables:
    """Gives all stores the same tables, so that they share the statements that are built from them."""
    return Tables(prefix)
