"""Keeps a file that a model or a framework refuses from failing every later run of its thread.

The run that meets the refusal fails, and its end names the files. From then on the agent's history has a note
in their place, and the checkpoints that hold them are dropped. Clients still see the files.
"""

import re
from collections.abc import Collection, Sequence
from itertools import count

from agent_events.core.attachments import files_of, name_of, note_for, with_files
from agent_events.core.failure_codes import CODES, failure
from agent_events.core.failures import is_connection_trouble
from agent_events.core.media import is_text
from agent_events.errors import AgentError
from agent_events.events import Failure, LlmResponse, Message, RunEnd
from agent_events.history.session_state import Branch
from agent_events.parts import File, Text

Place = tuple[str, int]
"""A message's id, and a position among its files."""

_BAD_REQUEST = (400, 413, 415, 422)
# A router answers 404 if no model takes the file, and a local engine 500.
_MAY_BE_ABOUT_A_FILE = (*_BAD_REQUEST, 404, 500, 501)
_UNEXPECTED_EXCEPTIONS = ("agent_error", "upstream_error")
_ABOUT_A_FILE = re.compile(
    r"(?<![a-z-])(file(?! an? (issue|bug|ticket|report))|document(?!ation)"
    r"|image|audio|video|pdf|media|mime|multi-?modal|vision|binary|attachment)",
    re.IGNORECASE,
)
# Anthropic answers 400 when the credit is spent, Gemini for a bad key, and routers for an unknown model.
_ABOUT_THE_SET_UP = re.compile(
    r"credit balance|billing|usage limit|api[ _]key"
    r"|(valid|unknown|no such) model|model[ _](id|name|not_found)\b|model \S+ (not found|does not exist)",
    re.IGNORECASE,
)
_ABOUT_MESSAGES = re.compile(r"message|input|content|file|image|url")


def blame_files(end: RunEnd, branch: Branch) -> RunEnd:
    """Returns a run's end with the files named that it failed over, if it did."""
    if end.error is None or not (suspects := _suspects(end.error, branch)):
        return end
    names = ", ".join(dict.fromkeys(repr(name_of(file)) for file in suspects.values()))
    message = f"The agent could not take {names}. Later messages go on without that. {end.error.message}"
    error = failure("file_refused", message, end.error.exception)
    return end.model_copy(update={"error": error, "refused_files": tuple(suspects)})


def with_notes(history: Sequence[Message], refused: Collection[Place]) -> list[Message]:
    """Returns a history with a note in place of each file that was refused, or whose bytes are lost."""

    def noted(message: Message) -> Message:
        positions = count()

        def replaced(file: File) -> File | Text:
            if (message.message_id, next(positions)) in refused:
                return note_for(file, "was refused")
            return note_for(file, "is lost") if file.digest else file

        return with_files(message, replaced)

    return [noted(message) if files_of(message) else message for message in history]


def _suspects(error: Failure, branch: Branch) -> dict[Place, File]:
    """Picks the files that a failure may be about. Text files are blamed last, since they go as text."""
    if (reason := _reason(error)) is None or _ABOUT_THE_SET_UP.search(reason):
        return {}
    history = branch.history
    answered = (at for at, each in enumerate(history, 1) if _is_answer(each))
    is_about_a_file = _ABOUT_A_FILE.search(reason) is not None
    is_invalid = isinstance(error.exception, ValueError | TypeError | NotImplementedError)
    found = {}
    if (
        is_about_a_file
        or error.status in _BAD_REQUEST
        or (error.code in _UNEXPECTED_EXCEPTIONS and is_invalid)
    ):
        found = _files(history[max(answered, default=0) :], branch.refused_files)
    # A file that was taken before may be refused later, by another model or once its URL has expired.
    if not found and is_about_a_file and error.status in _BAD_REQUEST:
        found = _files(history, branch.refused_files)
    return {place: file for place, file in found.items() if not is_text(file)} or found


def _is_answer(message: Message) -> bool:
    """Tells a turn which shows that the model took all before it. It may have failed later on."""
    return isinstance(message, LlmResponse) and bool(message.parts or not message.error)


def _reason(error: Failure) -> str | None:
    """Returns the text of a failure that may be a refusal, and None for a passing fault or one of our own."""
    if error.code in _UNEXPECTED_EXCEPTIONS:
        cause = error.exception
        return (
            None
            if cause is None or isinstance(cause, OSError) or is_connection_trouble(cause)
            else str(cause)
        )
    if isinstance(error.exception, AgentError) or (error.param and not _ABOUT_MESSAGES.search(error.param)):
        return None
    is_untold = error.status is None and (error.code not in CODES or error.code == "provider_error")
    is_refusal = error.status in _MAY_BE_ABOUT_A_FILE or is_untold or error.code == "invalid_request"
    return f"{error.code} {error.message}" if is_refusal else None


def _files(messages: Sequence[Message], refused: Collection[Place]) -> dict[Place, File]:
    """Finds the files that the agent was given."""
    return {
        (message.message_id, position): file
        for message in messages
        for position, file in enumerate(files_of(message))
        if message.role != "assistant" and (message.message_id, position) not in refused
    }
