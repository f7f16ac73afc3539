"""Finds and replaces the files of an event, wherever it has them."""

from collections.abc import Callable
from typing import TypeVar, cast

from agent_events.core.json import as_text
from agent_events.core.media import file_name
from agent_events.events import Event, InputMessage, LlmResponse, Revision, ToolResult
from agent_events.parts import File, Text

E = TypeVar("E", bound=Event)

_NAME_CHARACTERS = 255


def files_of(event: Event) -> list[File]:
    """Lists the files of a message, a delta or a revision."""
    if type(event) is LlmResponse or type(event) is InputMessage:
        return [part for part in event.parts if type(part) is File]
    if type(event) is ToolResult:
        return list(event.files)
    return files_of(event.message) if type(event) is Revision and event.message else []


def has_files(event: Event) -> bool:
    """Is quick enough to ask of every delta."""
    if type(event) is not LlmResponse:
        return bool(files_of(event))
    for part in event.parts:  # noqa: SIM110 (`any` takes three times as long)
        if type(part) is File:
            return True
    return False


def with_files(event: E, change: Callable[[File], File | Text]) -> E:
    """Returns the event with each file changed. Text in place of a tool's file joins the tool's output."""
    if not has_files(event):
        return event
    changes: dict[str, object]
    if isinstance(event, Revision) and event.message:
        changes = {"message": with_files(event.message, change)}
    elif isinstance(event, ToolResult):
        changes = _changed_result(event, list(map(change, event.files)))
    else:
        parts = cast(InputMessage, event).parts
        changes = {"parts": tuple(change(part) if type(part) is File else part for part in parts)}
    return cast(E, event.model_copy(update=changes))


def _changed_result(result: ToolResult, pieces: list[File | Text]) -> dict[str, object]:
    files = tuple(piece for piece in pieces if isinstance(piece, File))
    if not (notes := [piece.text for piece in pieces if isinstance(piece, Text)]):
        return {"files": files}
    output = [] if result.output in (None, "") else [as_text(result.output)]
    return {"files": files, "output": "\n".join(output + notes)}


def note_for(file: File, why: str) -> Text:
    """Makes the text that stands in for a file. `why` completes the sentence "The file ... "."""
    return Text(index=file.index, text=f"[The file {name_of(file)!r} {why}, so it was left out.]")


def name_of(file: File) -> str:
    """Returns what a user would call the file. A URL's query is left out, since it may hold a secret."""
    path = (file.url or "").partition("?")[0].partition("#")[0]
    last = "" if path.startswith("data:") else path.rpartition("/")[2]
    return (file.name or last or file_name(file))[:_NAME_CHARACTERS]
