"""Takes the bytes of files out of an event, and puts them back. What comes back equals what went in."""

import base64
import hashlib
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from agent_events.core.attachments import files_of, has_files, with_files
from agent_events.events import Checkpoint, Event
from agent_events.parts import File

E = TypeVar("E", bound=Event)
Contents = dict[str, bytes]
"""The bytes of files, by digest."""

# A checkpoint is a framework's own JSON, in which any long stretch of base64 is taken for a file. It is a
# whole string, the end of a `data:` URL, or either of those inside JSON that is itself a string.
_SHORTEST = 512
_BASE64 = re.compile(rf'(?:^|(?<=")|(?<=;base64,))[A-Za-z0-9+/_-]{{{_SHORTEST},}}+={{0,2}}(?=\Z|\\*")')
_NOT_A_FILE = re.compile("signature|encrypted", re.IGNORECASE)
_ALPHABETS: dict[str, Callable[[bytes], bytes]] = {
    "base64": base64.b64encode,
    "base64url": base64.urlsafe_b64encode,
}
_MARK = re.compile(r"<file ([0-9a-f]{64}) as (base64|base64url)>")


def without_bytes(event: E, contents: Contents) -> E:
    """Returns the event with references in place of its files' bytes, which it adds to `contents`."""
    if isinstance(event, Checkpoint):
        return cast(E, _checkpoint_without_bytes(event, contents))
    # Only this function gives a file a digest. One that came with a digest could name someone else's file.
    return with_files(event, lambda file: as_reference(file.model_copy(update={"digest": None}), contents))


def as_reference(file: File, contents: Contents) -> File:
    """Does that for one file. Base64 that could not be written again exactly as it is stays where it is."""
    if file.data is None or (data := _decoded(file.data, "base64")) is None:
        return file
    return file.model_copy(update={"data": None, "digest": _added(data, contents)})


def digests_in(event: Event) -> set[str]:
    if type(event) is Checkpoint:
        return set(event.digests)
    return {file.digest for file in files_of(event) if file.digest} if has_files(event) else set()


class Restorer:
    """Puts bytes back into events. All the events that hold a file share one string of its base64."""

    def __init__(self, contents: Mapping[str, bytes]) -> None:
        self._contents = contents
        self._encoded: dict[tuple[str, str], str] = {}

    def __call__(self, event: E) -> E:
        """A reference whose bytes are not among the contents stays a reference."""
        if isinstance(event, Checkpoint):
            return cast(E, self._checkpoint(event))
        return with_files(event, self._file)

    @property
    def size(self) -> int:
        """How many characters it has put back."""
        return sum(map(len, self._encoded.values()))

    def _checkpoint(self, stored: Checkpoint) -> Checkpoint:
        if not stored.digests or not self._contents.keys() >= set(stored.digests):
            return stored
        value, ids = _with_strings([stored.value, stored.ids], self._text)
        return stored.model_copy(update={"value": value, "ids": ids, "digests": ()})

    def _file(self, file: File) -> File:
        if file.digest is None or file.digest not in self._contents:
            return file
        return file.model_copy(update={"data": self._base64(file.digest, "base64"), "digest": None})

    def _text(self, text: str, key: str) -> str:
        return _MARK.sub(lambda mark: self._base64(mark[1], mark[2]), text)

    def _base64(self, digest: str, alphabet: str) -> str:
        if (digest, alphabet) not in self._encoded:
            self._encoded[digest, alphabet] = _ALPHABETS[alphabet](self._contents[digest]).decode()
        return self._encoded[digest, alphabet]


def _checkpoint_without_bytes(checkpoint: Checkpoint, contents: Contents) -> Checkpoint:
    found: Contents = {}
    has_mark = False

    def marked(stretch: re.Match[str]) -> str:
        for alphabet in _ALPHABETS:
            if (data := _decoded(stretch[0], alphabet)) is not None:
                return f"<file {_added(data, found)} as {alphabet}>"
        return stretch[0]

    def changed(text: str, key: str) -> str:
        nonlocal has_mark
        has_mark = has_mark or _MARK.search(text) is not None
        return text if len(text) < _SHORTEST or _NOT_A_FILE.search(key) else _BASE64.sub(marked, text)

    value, ids = _with_strings([checkpoint.value, checkpoint.ids], changed)
    if has_mark or not found:  # text that looks like a mark would come back as a file
        return checkpoint
    contents |= found
    return checkpoint.model_copy(update={"value": value, "ids": ids, "digests": tuple(found)})


def _with_strings(value: Any, change: Callable[[str, str], str], key: str = "") -> Any:
    """Copies JSON with each string changed. `change` also gets the key that the string is under."""
    if isinstance(value, str):
        return change(value, key)
    if isinstance(value, dict):
        return {name: _with_strings(item, change, str(name)) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_strings(item, change, key) for item in value]
    return value


def _decoded(text: str, alphabet: str) -> bytes | None:
    try:
        data = base64.urlsafe_b64decode(text)  # which reads both alphabets
    except ValueError:
        return None
    return data if _ALPHABETS[alphabet](data) == text.encode() else None


def _added(data: bytes, contents: Contents) -> str:
    digest = hashlib.sha256(data).hexdigest()
    contents[digest] = data
    return digest
