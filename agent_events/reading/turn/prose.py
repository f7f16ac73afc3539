"""A text or reasoning part while it is being built."""

from agent_events.core.base_model import FastCopy
from agent_events.core.pieces import Pieces
from agent_events.parts import Annotation, Citation, Native, Reasoning, Signature, Text


class Prose(Pieces):
    """Collects the text, citations and signature of one text or reasoning part."""

    __slots__ = ("_citations", "_empty", "_native", "_signature", "index", "template")

    def __init__(self, empty: Text | Reasoning) -> None:
        super().__init__()
        self.index = empty.index
        self.template = FastCopy(empty, "text")
        self._empty = empty
        self._citations: list[Citation] = []
        self._signature: Signature | None = None
        self._native: Native | None = None

    def annotate(self, annotation: Annotation) -> None:
        self._citations += annotation.citations
        self._signature = annotation.signature or self._signature
        self._native = annotation.native or self._native

    def part(self) -> Text | Reasoning:
        gained: dict[str, object] = {
            "text": self.joined(),
            "signature": self._signature,
            "native": self._native,
        }
        if isinstance(self._empty, Text):
            gained["citations"] = tuple(self._citations)
        return self._empty.model_copy(update=gained)
