"""A model on loopback that answers from scripts, for testing an agent with no key."""

import json
import threading
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from agent_events.reading.encoding import encode
from agent_events.testing.script import Script

_TARGETS = {"completions": "openai-chat", "responses": "openai-responses", "messages": "anthropic"}
_USED_UP = Script().fail("The scripted model has no turn left.", "invalid_request_error")


class ScriptedModel:
    """Answers each request with the next of `turns`, as OpenAI's Chat or Responses API or as Anthropic's.

    Give `url` to the model's client as its base URL. `requests` lists the bodies that it has been sent.
    It serves until its `with` block ends.
    """

    def __init__(self, *turns: Script) -> None:
        self.requests: list[dict[str, Any]] = []
        self._turns = deque(turns)
        model = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                request = json.loads(self.rfile.read(int(self.headers["content-length"])))
                status, frames = model.respond(self.path.partition("?")[0], request)
                self.send_response(status)
                is_stream = request.get("stream")
                self.send_header("content-type", "text/event-stream" if is_stream else "application/json")
                self.end_headers()
                with suppress(ConnectionError):  # the client may leave early
                    self.wfile.writelines(frames)

            def log_message(self, *_: Any) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def respond(self, path: str, request: dict[str, Any]) -> tuple[int, Iterable[bytes]]:
        """Returns the status and the frames of the answer to one request."""
        if (target := _TARGETS.get(path.rpartition("/")[2])) is None:
            return 404, []
        self.requests.append(request)
        turn, is_stream = self._turns.popleft() if self._turns else _USED_UP, bool(request.get("stream"))
        if target == "openai-chat" and is_stream:
            return 200, [turn.sse()]
        events = turn.events(instrumented=("spans", "metrics"))  # the agent under test counts the tokens
        # An SDK would retry any status that is meant for a passing fault, and so use up the next turn.
        status = 400 if events[-1].error and not is_stream else 200
        return status, encode(events, target, stream=is_stream)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
