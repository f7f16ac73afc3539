"""The parts that a message is made of. A part keeps its `index` from its first delta to the final."""

import hashlib
import re
from typing import Annotated, Any, Literal

from pydantic import Field

from agent_events.core.base_model import Json, JsonObject, Model, sparse
from agent_events.core.json import as_text, parse_object

__all__ = [
    "Annotation",
    "Citation",
    "File",
    "Native",
    "Opaque",
    "Part",
    "ProviderResult",
    "Reasoning",
    "Signature",
    "Text",
    "ToolCall",
    "ToolCallDelta",
]

CallStatus = Literal["complete", "incomplete", "invalid"]
Executor = Literal["client", "provider"]

FREE_TEXT_ARGUMENT = "input"
LONGEST_NAME = 64
NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
_DEFAULT_NAMESPACE = "functions"


class Signature(Model):
    """A provider's signature on a part. It goes back only to its `issuer`, which is a source's name."""

    issuer: str
    value: str
    encrypted: bool = False
    """True if the value is the reasoning itself, encrypted or redacted, and not a signature over text."""


class Native(Model):
    """What only the `issuer` needs to take a part back, such as an item id. Other protocols never see it."""

    issuer: str
    data: JsonObject


class Citation(Model):
    """A source for a text part. `start` and `end` count that part's characters."""

    url: str | None = None
    title: str | None = None
    quote: str | None = None
    start: int | None = None
    end: int | None = None
    native: Native | None = None


class Text(Model):
    kind: Literal["text"] = "text"
    index: int = 0
    text: str
    refusal: bool = False
    citations: tuple[Citation, ...] = ()
    signature: Signature | None = None
    native: Native | None = None


class Reasoning(Model):
    kind: Literal["reasoning"] = "reasoning"
    index: int = 0
    text: str
    signature: Signature | None = None
    native: Native | None = None


class Annotation(Model):
    """Deltas only: all that a text or reasoning part gains besides text. It may come before any text.

    Citations add up. A later signature or native replaces an earlier one.
    """

    kind: Literal["annotation"] = "annotation"
    index: int = 0
    on: Literal["text", "reasoning"]
    citations: tuple[Citation, ...] = ()
    signature: Signature | None = None
    native: Native | None = None


class ToolCallDelta(Model):
    """Deltas only: more of a call's arguments. The first fragment may be empty."""

    kind: Literal["tool_call_delta"] = "tool_call_delta"
    index: int = 0
    call_id: str
    name: str
    fragment: str
    executor: Executor = "client"
    tool_type: str = "function"
    native: Native | None = sparse(None)
    """On the first fragment only: what the provider's header for the call has, such as an item id."""


class ToolCall(Model):
    """A whole call. It is in the final, and also in a delta if it ended before a later part began."""

    kind: Literal["tool_call"] = "tool_call"
    index: int = 0
    call_id: str
    name: str
    arguments: str
    status: CallStatus = "complete"
    executor: Executor = "client"
    tool_type: str = "function"
    provider_call_id: str | None = None
    """The provider's own id, where it was taken already and `call_id` had to be minted."""
    signature: Signature | None = None
    native: Native | None = None

    @property
    def ids(self) -> tuple[str, ...]:
        """Our id, and the provider's where that is another."""
        return self.call_id, *filter(None, [self.provider_call_id])

    @property
    def runnable(self) -> bool:
        return self.status == "complete" and self.executor == "client"

    @property
    def parsed_arguments(self) -> dict[str, Any] | None:
        """The arguments, or None if they are not a JSON object."""
        return parse_object(self.arguments)

    def as_function(self) -> "ToolCall":
        """Returns the call as a model sees it that knows only plain functions.

        The name takes in its namespace, and a free-text input becomes the one argument `input`.
        """
        changes: dict[str, Any] = {}
        if self.native and isinstance(namespace := self.native.data.get("namespace"), str):
            changes["name"] = qualified_name(namespace, self.name)
        if self.tool_type == "custom":
            changes |= {"tool_type": "function", "arguments": as_text({FREE_TEXT_ARGUMENT: self.arguments})}
        return self.model_copy(update=changes | {"native": None}) if changes else self


def qualified_name(namespace: str, name: str) -> str:
    """Joins a tool's name to its namespace, as one name that every provider accepts."""
    if namespace in (_DEFAULT_NAMESPACE, name):  # OpenAI gives a deferred tool its own name as a namespace
        return name
    whole = f"{namespace.rstrip('_')}__{name}"
    legal = NOT_IN_A_NAME.sub("_", whole)
    if legal == whole and len(whole) <= LONGEST_NAME:
        return whole
    return f"{legal[: LONGEST_NAME - 9]}_{hashlib.sha256(whole.encode()).hexdigest()[:8]}"


class ProviderResult(Model):
    """What a tool that the provider ran gave back. Its call may be in an earlier turn."""

    kind: Literal["provider_result"] = "provider_result"
    index: int = 0
    call_id: str
    output: Json = None
    is_error: bool = False
    signature: Signature | None = None
    native: Native | None = None


class File(Model):
    """An image, sound or document: inline as base64 `data`, at a `url`, or a provider's `file_id`."""

    kind: Literal["file"] = "file"
    index: int = 0
    media_type: str | None = None
    name: str | None = None
    data: str | None = None
    url: str | None = None
    file_id: str | None = None
    digest: str | None = sparse(None)
    """In a stored event, the SHA-256 of the bytes, in place of `data`. Reading the event puts them back."""
    offset: int | None = sparse(None)
    """In a tool's result: how many characters of the output come before the file. None for all of them."""
    signature: Signature | None = None
    native: Native | None = None

    @classmethod
    def at(cls, url: str, *, media_type: str | None = None, name: str | None = None) -> "File":
        """Makes the file at a URL. A base64 `data:` URL gives an inline file."""
        header, _, data = url.partition(",")
        if header.startswith("data:") and header.endswith(";base64"):
            return cls(media_type=header[5:].partition(";")[0] or media_type, name=name, data=data)
        return cls(media_type=media_type, name=name, url=url)

    @property
    def location(self) -> str | None:
        """The file's URL, which is a `data:` URL if the file is inline."""
        if self.data is None:
            return self.url
        return f"data:{self.media_type or 'application/octet-stream'};base64,{self.data}"


class Opaque(Model):
    """A block that we do not model, kept whole for its `issuer`."""

    kind: Literal["opaque"] = "opaque"
    index: int = 0
    issuer: str
    block: JsonObject


Part = Annotated[
    Text | Reasoning | Annotation | ToolCallDelta | ToolCall | ProviderResult | File | Opaque,
    Field(discriminator="kind"),
]
