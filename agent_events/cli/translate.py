"""`agent-events translate`."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, BinaryIO, cast

import typer

from agent_events.cli.terminal import Prices, TablePrefix, fail, write_frames
from agent_events.core import registry
from agent_events.events import Event, Failure, LlmResponse, RunEnd
from agent_events.reading.encoding import Encoder
from agent_events.reading.framing import as_utf8
from agent_events.reading.options import Options, check_options
from agent_events.reading.wrapping import wrap

_READ_BYTES = 64 * 1024


def translate(
    to: Annotated[
        str, typer.Option(metavar="TARGET", help=f"One of {', '.join(registry.TARGETS.built_in)}.")
    ],
    file: Annotated[
        str, typer.Argument(help="A captured stream or response, or - for standard input.")
    ] = "-",
    source: Annotated[str, typer.Option("--from", metavar="SOURCE", help="The input's format.")] = "auto",
    db: Annotated[str | None, typer.Option(metavar="PATH_OR_URL", help="Also store the turn here.")] = None,
    session: Annotated[
        str | None, typer.Option(metavar="ID", help="The session. A new one by default.")
    ] = None,
    markup: Annotated[str | None, typer.Option(help=f"One of {', '.join(registry.MARKUPS)}.")] = None,
    think: Annotated[str | None, typer.Option(help="tags, or open if the prompt opened the tag.")] = None,
    tools: Annotated[Path | None, typer.Option(help="A JSON file with the request's tools.")] = None,
    token_ids: Annotated[bool, typer.Option("--token-ids", help="Keep the engine's token ids.")] = False,
    text_mode: Annotated[str | None, typer.Option(help="For SGLang: cumulative or incremental.")] = None,
    choice: Annotated[int | None, typer.Option(help="The choice to read, if there are several.")] = None,
    prices: Prices = None,
    table_prefix: TablePrefix = "",
) -> None:
    """Translate a model's stream as it is read. Exits with 1 if the turn failed."""
    try:
        given = {"source": source, "markup": markup, "think": think, "text_mode": text_mode, "choice": choice}
        options = cast(Options, given | {"token_ids": token_ids, "tools": _read_tools(tools)})
        check_options(options)
        output = _Output(registry.TARGETS.load(to)(**_target_options(to, session, options)))
        opened = sys.stdin.buffer if file == "-" else open(file, "rb")  # noqa: SIM115
    except OSError as error:
        fail(f"Cannot read {error.filename}: {error.strerror}.", 2)
    except (ValueError, TypeError) as error:
        fail(str(error), 2)
    with opened:
        if db is None:
            for event in wrap(_reads(opened), **options):
                output.write(event)
        else:
            from agent_events.cli.storing import translate_into

            translate_into(db, table_prefix, prices, session, _reads(opened), options, output.write)
    output.close()
    if output.failure:
        fail(f"The turn failed ({output.failure.code}): {output.failure.message}")


def _read_tools(path: Path | None) -> Any:
    """Reads a list of tools, or a whole request that has one."""
    try:
        declared = json.loads(path.read_bytes()) if path else None
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from error
    return declared.get("tools") if isinstance(declared, dict) else declared


def _target_options(target: str, session: str | None, options: Options) -> dict[str, Any]:
    if target == "openai-chat":
        return {"include_usage": True, "token_ids": options["token_ids"]}
    if target == "ag-ui":  # no client holds the messages and the state that a captured run was given
        return {"session_id": session, "inputs": True}
    return {"session_id": session} if target == "a2a" else {}


def _reads(file: BinaryIO) -> Iterator[bytes]:
    """Yields whatever has arrived, without waiting for a full buffer."""
    unbuffered = getattr(file, "raw", file)
    return as_utf8(iter(lambda: unbuffered.read(_READ_BYTES), b""))


class _Output:
    """Encodes events to stdout, and remembers the failure of the latest turn or run for the exit code."""

    def __init__(self, encoder: Encoder) -> None:
        self.failure: Failure | None = None
        self._encoder = encoder

    def write(self, event: Event) -> None:
        if isinstance(event, RunEnd) or (isinstance(event, LlmResponse) and not event.partial):
            self.failure = event.error
        write_frames(self._encoder.feed(event))

    def close(self) -> None:
        write_frames(self._encoder.close())
