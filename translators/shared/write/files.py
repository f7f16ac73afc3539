"""A file as the writers of requests need it."""

from agent_events.core.media import file_name, is_text, media_type, text_in
from agent_events.errors import RequestError
from agent_events.parts import File
from agent_events.translators.shared.quoting import quoted

LEFT_OUT = "[A file was attached here, but in a form that the assistant cannot take.]"
"""What a model gets in place of a file."""


def data_url(file: File) -> str | None:
    """Returns the file's own URL, or a `data:` URL if it is inline."""
    return file.model_copy(update={"media_type": media_type(file) or None}).location


def inline_text(file: File) -> str | None:
    """Returns the content of an inline text file, which any model can read as text."""
    if (text := text_in(file)) is None and file.data is not None and is_text(file):
        raise RequestError(f"The text file {quoted(file_name(file))} is not text in base64.")
    return text


def described(file: File) -> str:
    how = "inline" if file.data is not None else "by URL" if file.url else "by id"
    return f"a file of type {quoted(media_type(file) or 'unknown')} given {how}"
