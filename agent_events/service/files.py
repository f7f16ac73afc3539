"""A client's files: uploads, downloads, and the files that her messages name."""

from base64 import b64decode, b64encode
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from agent_events.core import media
from agent_events.core.attachments import files_of, name_of, note_for, with_files
from agent_events.core.scope import EVERYONE, Scope
from agent_events.core.transform import transformed
from agent_events.errors import NotFoundError
from agent_events.events import InputMessage, Message
from agent_events.history.opening import Input
from agent_events.http.errors import Refusal
from agent_events.parts import File, Text
from agent_events.request import Request
from agent_events.service.audience import Audience
from agent_events.service.links import Link
from agent_events.storage.files.blobs import LostBlob
from agent_events.storage.files.files import in_chunks
from agent_events.storage.files.references import Contents, as_reference
from agent_events.storage.files.rows import OverQuota, StoredFile


@dataclass(frozen=True, slots=True)
class Download:
    """A file that a signed URL has opened."""

    id: str
    name: str
    media_type: str
    size: int
    seconds_left: int
    read: Callable[[int, int], AsyncGenerator[bytes]]
    """Yields the bytes from a start up to a stop."""


class ClientFiles:
    def __init__(self, audience: Audience) -> None:
        self._audience = audience
        self._files = audience.store.files
        self._policy = audience.policy
        self._owner = audience.caller.owner

    async def upload(
        self, data: AsyncIterable[bytes], name: str | None, media_type: str | None, declared_size: int
    ) -> tuple[str, str]:
        """Stores a file as the filters leave it, and returns its id and its URL."""
        self._audience.service.check_serving()
        await self._audience.thread_to_run(None)
        file, policy = File(name=name, media_type=media_type), self._policy
        if declared_size > policy.max_file:
            raise _too_large(policy.max_file)
        data = _bounded(data, policy.max_file)
        if self._audience.filters:
            file, data = await self._filtered(file, data)
        try:
            stored = await self._files.add(
                self._owner, data, None if self._owner is None else policy.max_owner_files
            )
        except OverQuota:
            raise _over_quota(policy.max_owner_files) from None
        signer = self._audience.signer()._replace(owner=self._owner)
        link = signer.link(stored.digest, file.name, media.media_type(file) or file.media_type)
        return link.file_id, signer.url(link)

    async def _filtered(self, file: File, data: AsyncIterable[bytes]) -> tuple[File, AsyncIterable[bytes]]:
        """Filters the name. A text file is read whole, so that what the filters take out is never stored."""
        start, data = await _with_start(data, media.TELLING_BYTES)
        if is_text := media.is_text(file.model_copy(update={"data": b64encode(start).decode()})):
            whole = b"".join([piece async for piece in data])
            file = file.model_copy(update={"data": b64encode(whole).decode()})
        left = transformed(self._audience.filters, [InputMessage(parts=(file,))])
        if not (files := [each for event in left for each in files_of(event)]):
            raise Refusal(403, "forbidden", "The server does not take this file.")
        return files[0], in_chunks(b64decode(files[0].data or "")) if is_text else data

    async def open(self, url: str) -> Download:
        """Opens the file of a signed URL. That needs no credentials, but those that are sent must fit."""
        link = Link.read(url)
        if link is None or not self._audience.signer().has_signed(link):
            raise _not_found()
        if link.seconds_left < 0:
            raise Refusal(
                403, "url_expired", "The file's URL has expired. Load the thread again for a new one."
            )
        if (file := await _readable(self._audience, link.key, EVERYONE)) is None:
            raise _not_found()
        labels = File(name=link.name, media_type=link.type)
        read = partial(self._files.read, file)
        return Download(
            link.file_id,
            media.file_name(labels),
            media.media_type(labels),
            file.size,
            link.seconds_left,
            read,
        )

    async def taken_in(self, request: Request, thread_id: str | None) -> Request:
        """Returns a request with bytes in place of our own URLs, and checks its files against the limits.

        A fault refuses the request only in its last message. An earlier file gives way to a note, since a
        client that sends its whole list would otherwise be refused for ever.
        """
        if not any(map(files_of, request.messages)):
            return request
        intake = _Intake(self._audience, thread_id)
        *earlier, last = request.messages
        messages = [await intake.take(message, is_last=False) for message in earlier]
        return request.model_copy(update={"messages": (*messages, await intake.take(last, is_last=True))})

    async def input(self, given: Input, thread_id: str) -> Input:
        """Does that for a program's input, in which any fault is refused."""
        items = [given] if isinstance(given, str) or not isinstance(given, Sequence) else given
        intake = _Intake(self._audience, thread_id)
        return [
            await intake.take(each, is_last=True) if isinstance(each, Message) else each for each in items
        ]


async def _readable(audience: Audience, key: str, owner: Scope) -> StoredFile | None:
    """Finds a file of that owner's which the caller may read. An operator's key may fit several."""
    for file in await audience.store.files.find_all(key, owner=owner):
        if await _may_read(audience, file):
            return file
    return None


async def _may_read(audience: Audience, file: StoredFile) -> bool:
    """Tells whether the caller has just uploaded the file, or may read a thread that has it."""
    caller, store = audience.caller, audience.store
    if (caller.owner is None and not caller.is_operator) or (caller.is_operator and caller.org is None):
        return True
    if file.owner == caller.owner and await store.files.is_upload(file):
        return True
    for session_id in await store.files.sessions_using(file):
        with suppress(NotFoundError):  # it was deleted meanwhile
            thread = audience.record_of(await store.session(session_id))
            if (caller.is_operator and thread.org == caller.org) or await audience.may("read", thread):
                return True
    return False


class _Intake:
    """Takes in the files of one request."""

    def __init__(self, audience: Audience, thread_id: str | None) -> None:
        self._audience = audience
        self._files = audience.store.files
        self._policy = audience.policy
        self._signer = audience.signer()
        self._thread_id = thread_id
        self._base64: dict[str, str] = {}
        """That of the stored files that were named, by digest."""
        self._new_sizes: dict[str, int] = {}
        self._room_in_message = 0
        self._unnamed: dict[str, int] | None = None
        """The sizes of the thread's files that the request has not named so far, by digest."""
        self._room_in_thread = self._policy.max_thread_files

    async def take(self, message: Message, *, is_last: bool) -> Message:
        self._room_in_message = self._policy.max_file
        taken: list[File | Text] = []
        for file in files_of(message):
            try:
                link = self._signer.own_link(file.url or "") if file.data is None else None
                taken.append(await (self._named(file, link) if link else self._inline(file)))
            except Refusal as refusal:
                if is_last:
                    raise Refusal(refusal.status, refusal.code, f"{name_of(file)!r}: {refusal}") from None
                taken.append(note_for(file, "could not be taken"))
        replacements = iter(taken)
        return with_files(message, lambda _: next(replacements))

    async def _named(self, file: File, link: Link) -> File:
        """Reads the file of a URL of ours. It may have expired, since a client keeps it in its messages."""
        if not self._signer.has_signed(link) or (stored := await self._reachable(link.key)) is None:
            raise _not_found()
        self._room_in_message -= stored.size
        if self._room_in_message < 0:
            raise _too_large(self._policy.max_file, "The message's files together are")
        await self._check_room(stored.digest, stored.size)
        if stored.owner != self._audience.scope:  # she puts her own file in a colleague's thread
            await self._check_quota(stored.digest, stored.size)
        if stored.digest not in self._base64:
            try:
                self._base64[stored.digest] = b64encode(await self._files.content(stored)).decode()
            except LostBlob:
                raise _not_found() from None
        given = media.media_type(file.model_copy(update={"name": None, "url": None}))
        is_vague = not given or "*" in given or given == "application/octet-stream"
        labels = {
            "name": file.name or link.name or None,
            "media_type": (is_vague and link.type) or file.media_type,
        }
        return file.model_copy(update=labels | {"url": None, "data": self._base64[stored.digest]})

    async def _reachable(self, key: str) -> StoredFile | None:
        """Finds a file that is in the thread already, or one of the caller's own that she may read."""
        audience, found = self._audience, None
        if self._thread_id is not None and audience.scope is not EVERYONE:
            found = await self._files.find_in_thread(key, self._thread_id, owner=audience.scope)
        return found or await _readable(audience, key, audience.caller.scope)

    async def _inline(self, file: File) -> File:
        contents = Contents()
        if isinstance(self._audience.scope, str) and (digest := as_reference(file, contents).digest):
            await self._check_room(digest, len(contents[digest]))
            await self._check_quota(digest, len(contents[digest]))
        return file

    async def _check_room(self, digest: str, size: int) -> None:
        """Checks that the thread has room for one more use of a file, since each run holds them in memory."""
        if self._unnamed is None:
            thread_id, scope = self._thread_id, self._audience.scope
            self._unnamed = await self._files.sizes_in_thread(thread_id, owner=scope) if thread_id else {}
            self._room_in_thread -= sum(self._unnamed.values())
        if self._unnamed.pop(digest, None) is None:
            if size > self._room_in_thread:
                raise _thread_full(self._policy.max_thread_files)
            self._room_in_thread -= size

    async def _check_quota(self, digest: str, size: int) -> None:
        """Checks that the thread's owner has room for a file that she does not have yet."""
        owner, quota = self._audience.scope, self._policy.max_owner_files
        if not isinstance(owner, str) or digest in self._new_sizes:
            return
        if not await self._files.find(digest, owner=owner):
            if await self._files.bytes_of(owner) + sum(self._new_sizes.values()) + size > quota:
                raise _over_quota(quota)
            self._new_sizes[digest] = size


async def _bounded(data: AsyncIterable[bytes], most: int) -> AsyncGenerator[bytes]:
    size = 0
    async for piece in data:
        if (size := size + len(piece)) > most:
            raise _too_large(most)
        yield piece


async def _with_start(data: AsyncIterable[bytes], size: int) -> tuple[bytes, AsyncGenerator[bytes]]:
    """Reads ahead. Returns the first `size` bytes, and all the data."""
    pieces, start = aiter(data), b""
    while len(start) < size and (piece := await anext(pieces, None)) is not None:
        start += piece

    async def whole() -> AsyncGenerator[bytes]:
        yield start
        async for piece in pieces:
            yield piece

    return start[:size], whole()


def _not_found() -> Refusal:
    return Refusal(404, "not_found", "There is no such file. Upload it again.")


def _too_large(most: int, subject: str = "The file is") -> Refusal:
    return Refusal(413, "file_too_large", f"{subject} larger than the limit max_file={most}.")


def _thread_full(most: int) -> Refusal:
    message = f"The thread's files would pass the limit max_thread_files={most}. Start a new thread."
    return Refusal(413, "file_too_large", message)


def _over_quota(quota: int) -> Refusal:
    message = f"Your files would pass the limit max_owner_files={quota}. Delete threads to make room."
    return Refusal(413, "file_quota_exceeded", message)
