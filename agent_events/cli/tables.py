"""Rows as a table for people, or as JSON or CSV for scripts."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from agent_events.cli.terminal import escaped, write_data

Row = Mapping[str, Any]

_TEXT_COLUMNS = ("title", "text")
_TEXT_WIDTH = 60
_FORMULA_SIGNS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # East Asian spreadsheets take the wide ones too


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
    if not isinstance(value, str):
        return value
    is_formula = value.lstrip().startswith(_FORMULA_SIGNS) or value.startswith("\t")
    return "'" * is_formula + escaped(value)


def print_table(rows: Sequence[Row], columns: Sequence[str]) -> None:
    """Ids are never cut to fit the terminal, so that they can be copied."""
    from rich.cells import cell_len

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
    if isinstance(value, float):
        return f"{value:.1%}" if column.endswith("_rate") else f"{value:.3f}"
    text = one_line(str(value))
    return text[: _TEXT_WIDTH - 1] + "…" if column in _TEXT_COLUMNS and len(text) > _TEXT_WIDTH else text


def one_line(text: str) -> str:
    return escaped(text).replace("\n", " ").replace("\t", " ")
