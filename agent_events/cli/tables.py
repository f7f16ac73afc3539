"""Rows as a table for people, or as JSON or CSV for scripts."""

import csv
import io
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any

from agent_events.cli.terminal import escaped, fail, write_data

Row = Mapping[str, Any]

_TEXT_COLUMNS = ("title", "text", "comment", "error", "error_message")
_RARE_COLUMNS = (
    *("thread_id", "org", "agent", "archived", "forked_from", "trace_id", "marks", "unknown_cost"),
    *("unknown_usage", "waiting_messages", "open_questions", "hook_failures", "error_message"),
)
"""A table leaves these out while they are empty."""
_TEXT_WIDTH = 60
_FORMULA_SIGNS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # East Asian spreadsheets take the wide ones too


def print_rows(
    rows: Sequence[Row],
    columns: Sequence[str],
    as_json: bool,
    as_csv: bool,
    *,
    for_people: Callable[[Row], Row] | None = None,
    next_key: str | None = None,
) -> None:
    """Prints whole rows as JSON, or their `columns` as CSV or a table. `for_people` adapts a table's row."""
    if as_json and as_csv:
        fail("Choose --json or --csv, not both.", 2)
    if as_json:
        print_json(rows)
    elif as_csv:
        print_csv(rows, columns)
    else:
        print_table(list(map(for_people, rows)) if for_people else rows, columns)
    if next_key:
        print(f"There are more: --after {next_key}", file=sys.stderr)


def print_json(value: object) -> None:
    write_data(escaped(json.dumps(value, indent=2, ensure_ascii=False, default=datetime.isoformat)) + "\n")


def print_csv(rows: Sequence[Row], columns: Sequence[str]) -> None:
    writer = csv.writer(text := io.StringIO())
    writer.writerow(columns)
    writer.writerows([_csv_cell(row[column]) for column in columns] for row in rows)
    write_data(text.getvalue())


def _csv_cell(value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, dict):
        value = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return value
    is_formula = value.lstrip().startswith(_FORMULA_SIGNS) or value.startswith("\t")
    return "'" * is_formula + escaped(value)


def print_table(rows: Sequence[Row], columns: Sequence[str]) -> None:
    """Prints aligned columns. Ids are never cut to fit the terminal, so that they can be copied."""
    from rich.cells import cell_len

    first, *others = columns
    columns = [
        first,
        *(name for name in others if name not in _RARE_COLUMNS or any(row[name] for row in rows)),
    ]
    lines = [[column.upper() for column in columns]]
    lines += [[_cell(column, row[column]) for column in columns] for row in rows]
    widths = [max(map(cell_len, cells)) for cells in zip(*lines, strict=True)]
    for cells in lines:
        padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=True))
        print("  ".join(padded).rstrip())


def _cell(column: str, value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%SZ}"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return format(value, ".1%" if column.endswith("_rate") else ".6f" if column == "cost" else ".3f")
    text = one_line(str(value))
    return text[: _TEXT_WIDTH - 1] + "…" if column in _TEXT_COLUMNS and len(text) > _TEXT_WIDTH else text


def one_line(text: str) -> str:
    return escaped(text).replace("\n", " ").replace("\t", " ")
