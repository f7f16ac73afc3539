"""Turns a candidate's metadata into citations, and into calls for searches that have no part of their own."""

import codecs
from bisect import bisect_right
from collections.abc import Hashable, Iterable
from itertools import accumulate
from typing import Any

from agent_events.core.json import as_text, dump, whole_characters
from agent_events.parts import Citation, Native, ProviderResult
from agent_events.reading.turn import TurnBuilder

METADATA = frozenset(("groundingMetadata", "citationMetadata", "urlContextMetadata"))


class Grounding:
    """Collects metadata until the end, since it may come before the text that it is about."""

    def __init__(self, turn: TurnBuilder) -> None:
        self._turn = turn
        self._sources: list[dict[str, Any]] = []
        self._claims: dict[bytes, dict[str, Any]] = {}
        self._search: dict[str, Any] = {}
        self._fetched: dict[str, Any] = {}

    def feed(self, candidate: dict[str, Any]) -> None:
        self._turn.spend(sum(len(dump(candidate.get(name))) for name in METADATA))
        grounding = dict(candidate.get("groundingMetadata", {}))
        # A chunk brings either the new sources or all of them.
        sources = grounding.pop("groundingChunks", [])
        known = len(self._sources)
        self._sources += (
            sources[known:] if len(sources) >= known and sources[:known] == self._sources else sources
        )
        recited = candidate.get("citationMetadata", {})
        for claim in (
            *grounding.pop("groundingSupports", ()),
            *recited.get("citations", ()),
            *recited.get("citationSources", ()),
        ):
            self._claims[dump(claim)] = claim
        self._search |= {name: value for name, value in grounding.items() if value}
        self._fetched = candidate.get("urlContextMetadata") or self._fetched

    def cite(self, texts: dict[Hashable, list[str]]) -> None:
        """Adds the collected citations to the turn. `texts` has the pieces of each text part, by its key."""
        if not (texts and (self._claims or self._sources)):
            return
        spans = [(claim, claim.get("segment", claim)) for claim in self._claims.values()]
        places = _Places(
            texts, (span.get(edge, 0) for _, span in spans for edge in ("startIndex", "endIndex"))
        )
        unused = dict(enumerate(self._sources))
        for claim, span in spans:
            key, start, end = places.find(span.get("startIndex", 0), span.get("endIndex", 0))
            numbers = [
                number for number in claim.get("groundingChunkIndices", ()) if number < len(self._sources)
            ]
            sources = (
                [self._sources[number] for number in numbers] if "segment" in claim else [{"citation": claim}]
            )
            self._turn.annotate("text", key, citations=[_citation(source, start, end) for source in sources])
            for number in numbers:
                unused.pop(number, None)
        self._turn.annotate("text", next(reversed(texts)), citations=list(map(_citation, unused.values())))

    def report_tools(self) -> None:
        """Adds a provider call and its result for the web searches and URL fetches in the metadata."""
        if queries := self._search.get("webSearchQueries"):
            self._report("google_search", {"queries": queries}, self._search)
        if pages := self._fetched.get("urlMetadata"):
            self._report("url_context", {"urls": [page.get("retrievedUrl") for page in pages]}, self._fetched)

    def _report(self, name: str, arguments: dict[str, Any], output: dict[str, Any]) -> None:
        call = self._turn.open_call(name, executor="provider", tool_type=name)
        self._turn.arguments(call, as_text(arguments))
        self._turn.end_call(call)
        self._turn.add(ProviderResult(call_id=call.call_id, output=output))


class _Places:
    """Converts Gemini's UTF-8 byte offsets in the whole answer to character offsets in one text part."""

    def __init__(self, texts: dict[Hashable, list[str]], offsets: Iterable[int]) -> None:
        wholes = [whole_characters("".join(pieces)) for pieces in texts.values()]
        self._keys = list(texts)
        self._starts = [0, *accumulate(map(len, wholes))]
        self._characters: dict[int, int] = {}
        data, decoder = "".join(wholes).encode(), codecs.getincrementaldecoder("utf-8")()
        position = count = 0
        for offset in sorted(set(offsets)):
            count += len(decoder.decode(data[position : max(offset, 0)]))
            position, self._characters[offset] = max(offset, 0), count

    def find(self, start: int, end: int) -> tuple[Hashable, int, int]:
        start, end = self._characters[start], self._characters[end]
        part = min(bisect_right(self._starts, start), len(self._keys)) - 1
        first, last = self._starts[part : part + 2]
        return self._keys[part], start - first, min(max(start, end), last) - first


def _citation(source: dict[str, Any], start: int | None = None, end: int | None = None) -> Citation:
    """Converts a source, whose one member is named for its kind: `web`, `retrievedContext` or `maps`."""
    fields: dict[str, Any] = next(iter(source.values()), {})
    return Citation(
        url=fields.get("uri"),
        title=fields.get("title"),
        quote=fields.get("text"),
        start=start,
        end=end,
        native=Native(issuer="gemini", data=source),
    )
