"""What kind of thing a file is, and the text in one."""

from base64 import b64decode
from functools import cache
from mimetypes import MimeTypes

from agent_events.parts import File

_TEXT_TYPES = ("application/json", "application/xml", "application/yaml", "application/x-ndjson")
# What people's editors and spreadsheets save.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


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


def file_name(file: File) -> str:
    """Returns the file's name, or makes one up, since OpenAI demands a name with inline data."""
    return file.name or "file" + (_known_types().guess_extension(media_type(file)) or "")


def is_text(file: File) -> bool:
    # Windows calls a CSV file a spreadsheet.
    is_csv = (file.name or "").lower().endswith(".csv")
    return is_csv or (kind := media_type(file)).startswith("text/") or kind in _TEXT_TYPES


def text_in(file: File) -> str | None:
    """Returns the content of an inline text file. It is None for any other file, and for a damaged one."""
    from charset_normalizer import from_bytes

    if file.data is None or not is_text(file):
        return None
    try:
        data = b64decode(file.data)
    except ValueError:
        return None
    best = from_bytes(data, cp_isolation=_ENCODINGS, threshold=1, preemptive_behaviour=False).best()
    return None if best is None else str(best)
