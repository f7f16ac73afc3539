"""Reads a JSON object field by field."""

from typing import Any, NoReturn, TypeVar, cast

from agent_events.errors import RequestError
from agent_events.parts import Native, Reasoning
from agent_events.translators.shared import signatures
from agent_events.translators.shared.quoting import quoted

T = TypeVar("T")

_KINDS: dict[type, str] = {
    str: "a string",
    int: "an integer",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}


class Fields:
    """Reads a JSON object, checking the type of each field as it is taken.

    An error names the field's path. `rest` returns the fields that were not taken. A null is the same as an
    absent field.
    """

    def __init__(self, value: object, place: str = "") -> None:
        self._place = place
        if not isinstance(value, dict):
            self.fail("must be an object")
        self.given: dict[str, Any] = value
        """The object with its nulls, for passing it on unchanged."""
        self.whole: dict[str, Any] = {key: item for key, item in value.items() if item is not None}
        self._left = dict(self.whole)
        self._children: dict[str, Fields] = {}

    def fail(self, cause: str, key: str = "") -> NoReturn:
        raise RequestError(f"{self._place_of(key) or 'The body'} {cause}.")

    def _place_of(self, key: str) -> str:
        return f"{self._place}.{key}" if self._place and key else self._place or key

    def has(self, key: str, kind: type = object) -> bool:
        return key in self.whole and isinstance(self.whole[key], kind)

    def any(self, key: str) -> Any:
        self._left.pop(key, None)
        return self.whole.get(key)

    def skip(self, *keys: str) -> None:
        for key in keys:
            self.any(key)

    def get(self, key: str, kind: type[T]) -> T | None:
        value = self.any(key)
        if not (value is None or type(value) is kind or (kind is float and type(value) is int)):
            self.fail(f"must be {_KINDS[kind]}", key)
        return cast("T | None", value)

    def need(self, key: str, kind: type[T]) -> T:
        value = self.get(key, kind)
        return self.fail("is required", key) if value is None else value

    def one_of(self, key: str, *words: str) -> Any:
        word = self.need(key, str)
        if word not in words:
            self.fail(f"must be one of {', '.join(words)}, and is {quoted(word)}", key)
        return word

    def child(self, key: str) -> "Fields":
        """Takes the object under a key, which is empty if the key is absent."""
        if key not in self._children:
            self._children[key] = Fields(self.get(key, dict) or {}, self._place_of(key))
        return self._children[key]

    def each(self, key: str, *, required: bool = False) -> list["Fields"]:
        items = self.need(key, list) if required else self.get(key, list) or []
        return [Fields(item, f"{self._place_of(key)}[{number}]") for number, item in enumerate(items)]

    def blocks(self, key: str, *, required: bool = False) -> list["Fields"]:
        """Takes content, which is a list of blocks or else a string that stands for one text block."""
        if self.has(key, str):
            return [Fields({"type": "text", "text": self.any(key)}, self._place_of(key))]
        if self.has(key) and not self.has(key, list):
            self.fail("must be a string or a list", key)
        return self.each(key, required=required)

    def strings(self, key: str) -> tuple[str, ...]:
        value = self.any(key)
        items = value if isinstance(value, list) else [] if value is None else [value]
        if not all(isinstance(item, str) for item in items):
            self.fail("must be a string or a list of strings", key)
        return tuple(items)

    def signed(self, key: str, protocol: str, text: str = "", *, encrypted: bool = False) -> Reasoning:
        """Takes a signature, the protocol's own or one that we wrapped, and returns it with its text.

        A wrapped one may bring the text that it covers, which then replaces the client's copy.
        """
        if not (value := self.get(key, str)):
            return Reasoning(text=text)
        try:
            part = signatures.from_client(protocol, value, encrypted=encrypted)
        except ValueError:
            self.fail("is damaged: send it back as it came", key)
        return part if part.text else part.model_copy(update={"text": text})

    def rest(self) -> dict[str, Any]:
        """Returns the fields that were not taken, with those of the objects that were taken in part."""
        return self._left | {key: rest for key, child in self._children.items() if (rest := child.rest())}

    def native(self, issuer: str) -> Native | None:
        return Native(issuer=issuer, data=rest) if (rest := self.rest()) else None
