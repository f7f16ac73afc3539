"""How to ask each of the server's routes for a turn, and what its frames tell a client."""

from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks.loopback import Reply, send


class Route(NamedTuple):
    path: str
    body: Callable[[str], dict[str, Any]]
    text: Callable[[Any], str]
    """What a frame adds to the answer."""
    is_success: Callable[[Any], bool]
    is_failure: Callable[[Any], bool]

    async def ask(self, port: int, prompt: str) -> Reply:
        return await send(port, self.path, self.body(prompt))

    def read(self, reply: Reply) -> tuple[str, bool]:
        """The answer's text, and whether the client was told that all went well."""
        frames = [frame for _, frame in reply.frames()]
        return "".join(map(self.text, frames)), any(map(self.is_success, frames))


def _provider_body(prompt: str) -> dict[str, Any]:
    messages = [{"role": "user", "content": prompt}]
    return {"model": "bench", "stream": True, "max_tokens": 4096, "messages": messages}


def _ag_ui_body(prompt: str) -> dict[str, Any]:
    messages = [{"id": f"{prompt}-question", "role": "user", "content": prompt}]
    return {"threadId": prompt, "runId": prompt, "messages": messages, "tools": [], "context": []}


def _a2a_body(prompt: str) -> dict[str, Any]:
    return {"message": {"messageId": prompt, "role": "ROLE_USER", "parts": [{"text": prompt}]}}


def _choice(frame: Any) -> Any:
    return (frame.get("choices") or [{}])[0]


def _a2a_state(frame: Any) -> str | None:
    return frame.get("statusUpdate", {}).get("status", {}).get("state")


def _a2a_text(frame: Any) -> str:
    """The last update replaces the artifact, so it stands for the whole answer."""
    update = frame.get("artifactUpdate", {})
    return (
        "".join(part.get("text", "") for part in update["artifact"]["parts"])
        if update.get("lastChunk")
        else ""
    )


ROUTES = {
    "ag-ui": Route(
        "/ag-ui",
        _ag_ui_body,
        lambda frame: frame["delta"] if frame["type"] == "TEXT_MESSAGE_CONTENT" else "",
        lambda frame: frame["type"] == "RUN_FINISHED" and frame.get("outcome", {}).get("type") != "cancelled",
        lambda frame: frame["type"] == "RUN_ERROR",
    ),
    "chat": Route(
        "/v1/chat/completions",
        _provider_body,
        lambda frame: _choice(frame).get("delta", {}).get("content") or "",
        lambda frame: bool(_choice(frame).get("finish_reason")),
        lambda frame: "error" in frame,
    ),
    "anthropic": Route(
        "/v1/messages",
        _provider_body,
        lambda frame: frame.get("delta", {}).get("text", ""),
        lambda frame: frame["type"] == "message_stop",
        lambda frame: frame["type"] == "error",
    ),
    "responses": Route(
        "/v1/responses",
        lambda prompt: {"model": "bench", "stream": True, "input": prompt},
        lambda frame: frame["delta"] if frame["type"] == "response.output_text.delta" else "",
        lambda frame: frame["type"] == "response.completed",
        lambda frame: frame["type"] == "response.failed",
    ),
    "a2a": Route(
        "/a2a/rest/message:stream",
        _a2a_body,
        _a2a_text,
        lambda frame: _a2a_state(frame) == "TASK_STATE_COMPLETED",
        lambda frame: _a2a_state(frame) == "TASK_STATE_FAILED",
    ),
}
