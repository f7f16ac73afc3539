"""Artifacts that outlast the process, for an agent with no durable artifact service."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from google.adk.artifacts import BaseArtifactService, InMemoryArtifactService
from google.adk.sessions import State
from google.genai import types

from agent_events.core.ids import new_id
from agent_events.core.json import dump, parse
from agent_events.frameworks.shared.decoder import as_json
from agent_events.runs.run import Run


@BaseArtifactService.register
class StoredArtifacts:
    """ADK's in-memory service, which is filled from our store when a run first uses it.

    A thread's artifacts are part of its checkpoints. Those named `user:` are among their owner's values.
    Each version has a key of its own, so two threads that save at once lose nothing.
    """

    def __init__(self, run: Run, session: Any, of_thread: dict[str, Any]) -> None:
        self.of_thread = of_thread
        self._of_user: dict[str, Any] | None = None
        self._values = run.values(f"google-adk/{session.app_name}/artifacts")
        self._address = {"app_name": session.app_name, "user_id": session.user_id, "session_id": session.id}
        self._service = InMemoryArtifactService()
        self._filling = asyncio.Lock()

    def __getattr__(self, name: str) -> Callable[..., Awaitable[Any]]:
        """Gives the methods that only read."""
        method = getattr(InMemoryArtifactService, name)

        async def read(**arguments: Any) -> Any:
            await self._fill()
            return await method(self._service, **arguments)

        return read

    async def save_artifact(self, *, filename: str, artifact: Any, **arguments: Any) -> int:
        of_user = await self._fill()
        version: int = await self._service.save_artifact(filename=filename, artifact=artifact, **arguments)
        name = _full_name(filename, arguments.get("session_id"))
        saved = {
            "filename": name,
            "version": version,
            "artifact": parse(types.Part.model_validate(artifact).model_dump_json(exclude_none=True)),
            "custom_metadata": as_json(arguments.get("custom_metadata")),
        }
        if name.startswith(State.USER_PREFIX):
            of_user[key := new_id()] = saved
            await self._values.write({key: saved}, is_binary="inline_data" in saved["artifact"])
        else:
            self.of_thread[new_id()] = saved
        return version

    async def delete_artifact(self, *, filename: str, **arguments: Any) -> None:
        of_user = await self._fill()
        await self._service.delete_artifact(filename=filename, **arguments)
        name = _full_name(filename, arguments.get("session_id"))
        versions = of_user if name.startswith(State.USER_PREFIX) else self.of_thread
        keys = [key for key, saved in versions.items() if saved["filename"] == name]
        for key in keys:
            del versions[key]
        if versions is of_user:
            await self._values.write({}, dropped=keys)

    async def _fill(self) -> dict[str, Any]:
        """Saves every stored version in the service, once, and returns those of the user."""
        async with self._filling:
            if self._of_user is None:
                self._of_user = await self._values.read()
                stored = sorted((self._of_user | self.of_thread).values(), key=lambda each: each["version"])
                for saved in stored:
                    await self._service.save_artifact(
                        **self._address,
                        filename=saved["filename"],
                        artifact=types.Part.model_validate_json(dump(saved["artifact"])),
                        custom_metadata=saved["custom_metadata"],
                    )
            return self._of_user


def _full_name(filename: str, session_id: str | None) -> str:
    """An artifact that is saved with no session is the user's, whatever its name."""
    return filename if session_id else State.USER_PREFIX + filename.removeprefix(State.USER_PREFIX)
