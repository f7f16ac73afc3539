"""What kind of thing a file is, and the text in one."""

import re
from base64 import b64decode
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from functools import cache
from mimetypes import MimeTypes

from agent_events.parts import File

_VAGUE_TYPES = ("application/octet-stream", "application/x-www-form-urlencoded")  # curl sends the second
_TEXT_TYPES = ("application/json", "application/xml", "application/yaml", "application/x-ndjson")
_BINARY_TYPE = re.compile(r"(image|audio|video|font)/|application/(pdf|zip|gzip|msword|rtf|vnd\.)")
_SIGN_OF_BINARY = re.compile(rb"\A%PDF|[\x00-\x08\x0e-\x1a\x1c-\x1f]")  # a log may have escapes for colour
TELLING_BYTES = 3072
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
    if given and not given.endswith("/*") and given not in _VAGUE_TYPES:
        return given
    path = (file.name or file.url or "").partition("?")[0].partition("#")[0]
    guess = _known_types().types_map[True].get("." + path.rpartition(".")[2].lower(), "")
    return guess if guess and (not given.endswith("/*") or guess.startswith(given[:-1])) else given


def file_name(file: File) -> str:
    """Returns the file's name, or makes one up, since OpenAI demands a name with inline data."""
    return file.name or "file" + (_known_types().guess_extension(media_type(file)) or "")


def is_text(file: File) -> bool:
    """Tells a text file by its type. Where that is no well-known one, the start of its bytes tells."""
    kind = media_type(file)
    # Windows calls a CSV file a spreadsheet.
    if kind.startswith("text/") or kind in _TEXT_TYPES or (file.name or "").lower().endswith(".csv"):
        return True
    if not file.data or _BINARY_TYPE.match(kind):
        return False
    try:
        start = b64decode(file.data[: TELLING_BYTES // 3 * 4])
    except ValueError:
        return False
    return start.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) or not _SIGN_OF_BINARY.search(start)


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
