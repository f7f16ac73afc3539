"""Turns each file that goes out to a chat UI or an A2A client into a signed URL."""

from collections.abc import Iterable
from typing import NamedTuple

from agent_events.core.attachments import files_of, with_files
from agent_events.core.transform import Transforms
from agent_events.events import Event
from agent_events.parts import File
from agent_events.privacy.hiding import Hide
from agent_events.privacy.viewer import Viewer
from agent_events.service.links import Signer
from agent_events.storage.files.references import as_reference


class FileViewer(Viewer):
    """Takes files as bytes or as references. One that the view has made or changed stays inline."""

    def __init__(self, view: Transforms, signer: Signer) -> None:
        super().__init__(view)
        self.signer = signer
        self.has_linked = False
        self._may_change_files = _reads_files(view)
        self._stored: set[str | None] = set()
        """The digests of the files that went into the view."""

    def show(self, events: Iterable[Event]) -> list[Event]:
        if self._may_change_files:
            events = list(events)
            self._stored.update(as_reference(file, {}).digest for each in events for file in files_of(each))
        return [with_files(event, self._linked) for event in super().show(events)]

    def end_input(self) -> list[Event]:
        return [with_files(event, self._linked) for event in super().end_input()]

    def _linked(self, file: File) -> File:
        digest = as_reference(file, {}).digest
        if digest is None or (self._may_change_files and digest not in self._stored):
            return file
        self.has_linked = True
        signer = self.signer.renewed()  # a stream may outlast its first URLs
        url = signer.url(signer.link(digest, file.name, file.media_type))
        return file.model_copy(update={"url": url, "data": None, "digest": None})


class Sight(NamedTuple):
    """How a chat UI or an A2A client sees events."""

    view: Transforms
    signer: Signer

    def viewer(self) -> FileViewer:
        return FileViewer(self.view, self.signer)

    @property
    def needs_bytes(self) -> bool:
        """Whether stored events must be read with their files."""
        return _reads_files(self.view)


def _reads_files(view: Transforms) -> bool:
    """Tells whether a view must be given the bytes of files, since it may look into them."""
    if isinstance(view, list | tuple):
        return any(map(_reads_files, view))
    return view is not None and type(view) is not Hide
