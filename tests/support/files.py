"""The places for a store's files, of which one is a real S3-compatible server, and files to put there."""

import base64
import os
import random
import shutil
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import pytest
import sqlalchemy as sa

from agent_events.core.ids import new_id
from agent_events.events import InputMessage
from agent_events.parts import File, Text
from tests.support.postgres import free_port, is_listening, missing

KEY, SECRET = "throwaway-key", "throwaway-secret"


def picture(size=3000, seed=0):
    return b"\x89PNG\r\n\x1a\n" + random.Random(seed).randbytes(size)


def b64(data):
    return base64.b64encode(data).decode()


def message_with(data, name="cat.png", media_type="image/png"):
    return InputMessage(parts=(Text(text="Look"), File(data=b64(data), name=name, media_type=media_type)))


def attachment(content, name="cat.png", media_type="image/png"):
    """AG-UI's part for bytes, or for a URL."""
    source = (
        {"type": "url", "value": content}
        if isinstance(content, str)
        else {"type": "data", "value": b64(content)}
    )
    kind = family if (family := media_type.partition("/")[0]) in ("image", "audio", "video") else "document"
    return {"type": kind, "source": source | {"mimeType": media_type}, "metadata": {"filename": name}}


def asking(*attachments, text="Look"):
    return [{"type": "text", "text": text}, *attachments]


class Place(NamedTuple):
    url: str | None
    """What `Store` takes as `files`."""
    folder: Path | None
    """Where the objects end up on this machine."""

    async def blobs(self, store):
        """The sizes of all the blobs that are stored, whether or not a row names them."""
        chunks = store._tables.file_chunks.c
        query = sa.select(sa.func.sum(sa.func.length(chunks.data))).group_by(chunks.blob)
        inside = await store._database.read(lambda connection: connection.scalars(query).all())
        outside = (
            [path.stat().st_size for path in self.folder.rglob("*") if path.is_file()] if self.folder else []
        )
        return sorted([*inside, *outside])


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """Gives the server's URL, and the folder that holds its one bucket."""
    if not (program := os.environ.get("AGENT_EVENTS_RCLONE") or shutil.which("rclone")):
        missing("There is no S3-compatible server: install rclone, or name it in AGENT_EVENTS_RCLONE.")
    root, port = tmp_path_factory.mktemp("s3"), free_port()
    (root / "bucket").mkdir()
    options = [
        "--addr",
        f"127.0.0.1:{port}",
        "--auth-key",
        f"{KEY},{SECRET}",
        "--config",
        os.devnull,
        "--quiet",
    ]
    with subprocess.Popen([program, "serve", "s3", root, *options]) as process:
        try:
            while not is_listening(port):
                assert process.poll() is None, "rclone did not start. It must be 1.65 or later."
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}", root / "bucket"
        finally:
            process.kill()


@pytest.fixture(params=["database", "folder", "s3"])
def place(request, tmp_path, monkeypatch):
    if request.param == "database":
        return Place(None, None)
    if request.param == "folder":
        return Place(str(tmp_path / "files"), tmp_path / "files")
    (url, bucket), prefix = request.getfixturevalue("s3_server"), new_id()
    variables = {"ENDPOINT": url, "ALLOW_HTTP": "true", "ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": SECRET}
    for name, value in variables.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    return Place(f"s3://bucket/{prefix}", bucket / prefix)


in_one_place = pytest.mark.parametrize("place", ["folder"], indirect=True)
"""For a test in which the place plays a small part."""
