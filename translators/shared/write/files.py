"""What kind of thing a file is."""

import base64
from functools import cache
from mimetypes import MimeTypes

from agent_events.errors import RequestError
from agent_events.parts import File
from agent_events.translators.shared.quoting import quoted

LEFT_OUT = "[A file was attached here, but in a form that the assistant cannot take.]"
"""What a model gets in place of a file."""


@cache
def _known_types() -> MimeTypes:
    """Returns Python's own table. The system's would make requests differ between machines."""
    types = MimeTypes()
    types.add_type("image/webp", ".webp")
    types.add_type("text/markdown", ".md")
    return types


def media_type(file: File) -> str:
    """Returns the file's type as given, or as its name or URL tells it. It may be `image/*`, or empty."""
    given = (file.media_type or "").partition(";")[0].strip().lower()
    given = "image/jpeg" if given == "image/jpg" else given  # a common slip, which providers refuse
    if given and not given.endswith("/*") and given != "application/octet-stream":
        return given
    path = (file.name or file.url or "").partition("?")[0].partition("#")[0]
    guess = _known_types().types_map[True].get("." + path.rpartition(".")[2].lower(), "")
    return guess if guess and (not given.endswith("/*") or guess.startswith(given[:-1])) else given


def data_url(file: File) -> str | None:
    """Returns the file's own URL, or a `data:` URL if it is inline."""
    return file.model_copy(update={"media_type": media_type(file) or None}).location


def file_name(file: File) -> str:
    """Returns the file's name, or makes one up, since OpenAI demands a name with inline data."""
    return file.name or "file" + (_known_types().guess_extension(media_type(file)) or "")


def inline_text(file: File) -> str | None:
    """Returns the content of an inline text file, which any model can read as text."""
    kind = media_type(file)
    if file.data is None or not (kind.startswith("text/") or kind == "application/json"):
        return None
    try:
        return base64.b64decode(file.data).decode()
    except ValueError:
        raise RequestError(f"The text file {quoted(file_name(file))} is not UTF-8 in base64.") from None


def described(file: File) -> str:
    how = "inline" if file.data is not None else "by URL" if file.url else "by id"
    return f"a file of type {quoted(media_type(file) or 'unknown')} given {how}"
