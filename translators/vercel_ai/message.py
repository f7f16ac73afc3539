"""The AI SDK's UI message: the chunks that build one, and what a client's copy of one holds."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from agent_events.events import Answer, Interrupt
from agent_events.translators.shared.metadata import without_nulls
from agent_events.translators.vercel_ai import labels as ui_labels

Chunk = dict[str, Any]
UiMessages = Sequence[Mapping[str, Any]]

_GROWING_METADATA = ("turns", "denials")


def chunk(kind: str, **fields: Any) -> Chunk:
    """Makes a chunk or a part. The SDK refuses a null in an optional field, so those are left out."""
    return {"type": kind} | without_nulls(fields)


class HeldMessage:
    """Indexes the client's last message, if it is the assistant's and so will be continued."""

    def __init__(self, messages: UiMessages = ()) -> None:
        self.id: str | None = None
        self.call_ids: set[str] = set()
        self.approvals: dict[str, str] = {}
        """The call that each approval is about."""
        self.data: dict[str, Any] = {}
        self.message_ids: set[str] = set()
        """The ids of the turns and results that it holds."""
        match messages:
            case [*_, {"role": "assistant", "id": str(held_id), "parts": list(parts)}]:
                self.id = held_id
                for part in parts:
                    self._add(part)

    def _add(self, part: Mapping[str, Any]) -> None:
        match part:
            case {"toolCallId": str(call_id), "approval": {"id": str(approval_id)}}:
                self.call_ids.add(call_id)
                self.approvals[approval_id] = call_id
            case {"toolCallId": str(call_id)}:
                self.call_ids.add(call_id)
            case {"id": str(data_id), "data": data}:
                self.data[data_id] = data
        for field in ("providerMetadata", "callProviderMetadata", "resultProviderMetadata"):
            match part.get(field):
                case {ui_labels.PROVIDER: {"message_id": str(message_id)}}:
                    self.message_ids.add(message_id)


def is_denial(answer: Answer, asked: Interrupt | None) -> bool:
    """Tells whether an answer keeps its call from running. For a plain question, only a no does."""
    if asked and asked.reason != "input_required":
        return not answer.approval.is_given
    approved = answer.payload.get("approved") if isinstance(answer.payload, dict) else answer.payload
    return answer.cancelled or approved is False


class UiMessage:
    """Folds our own chunks as the SDK does, so that a reload shows what the live stream did."""

    def __init__(self) -> None:
        self.id = ""
        self.parts: list[Chunk] = []
        self._metadata: dict[str, Any] = {}
        self._by_id: dict[tuple[str, str], Chunk] = {}

    def as_json(self) -> dict[str, Any]:
        return {"id": self.id, "role": "assistant", "metadata": self._metadata, "parts": self.parts}

    def add(self, chunks: Iterable[Chunk]) -> None:
        for each in chunks:
            family, _, action = each["type"].partition("-")
            if family in ("text", "reasoning"):
                self._add_prose(family, action, each)
            elif family == "tool":
                self._add_tool(action, each)
            elif family == "data" and not each.get("transient"):
                self._part(each["type"], each["id"]).update(each)
            elif family in ("file", "source"):
                self.parts.append(each)
            elif each["type"] == "start-step":
                self.parts.append({"type": "step-start"})
            self.id = each.get("messageId", self.id)
            for name, value in each.get("messageMetadata", {}).items():
                self._metadata[name] = (
                    self._metadata.get(name, {}) | value if name in _GROWING_METADATA else value
                )

    def answer(self, answer: Answer, *, is_denial: bool) -> None:
        """Records the user's answer on its approval, as `addToolApprovalResponse` does."""
        for part in self.parts:
            if part.get("approval", {}).get("id") == answer.interrupt_id:
                part["approval"] |= without_nulls(
                    {"approved": not is_denial, "reason": answer.approval.reason}
                )
                if part["state"] == "approval-requested":
                    part["state"] = "approval-responded"

    def _part(self, family: str, part_id: str) -> Chunk:
        if (family, part_id) not in self._by_id:
            self.parts.append(self._by_id.setdefault((family, part_id), {}))
        return self._by_id[family, part_id]

    def _add_prose(self, family: str, action: str, given: Chunk) -> None:
        part = self._part(family, given["id"])
        if action == "delta":
            part["text"] += given["delta"]
            return
        part |= {"type": family, "text": part.get("text", "")}
        part |= _taken(given, "providerMetadata", "id" if family == "reasoning" else "citations")
        part["state"] = "done" if action == "end" else "streaming"

    def _add_tool(self, action: str, given: Chunk) -> None:
        part = self._part("tool", given["toolCallId"])
        part |= _taken(given, "toolCallId", "providerExecuted", "input", "output", "errorText")
        if action == "input-delta":  # the whole input follows
            return
        if action == "approval-request":
            asked = {"descriptor": given.get("approvalDescriptor"), "requestReason": given.get("reason")}
            part["approval"] = {"id": given["approvalId"]} | without_nulls(asked)
        if "toolName" in given:
            part["type"] = f"tool-{given['toolName']}"
        part["state"] = _STATES.get(action, action)
        if "providerMetadata" in given:
            side = "result" if part["state"].startswith("output") else "call"
            part[f"{side}ProviderMetadata"] = given["providerMetadata"]


_STATES = {
    "input-start": "input-streaming",
    "input-error": "output-error",
    "approval-request": "approval-requested",
}


def _taken(given: Chunk, *names: str) -> Chunk:
    return {name: given[name] for name in names if name in given}
