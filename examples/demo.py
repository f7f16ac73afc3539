"""The main job: a stream whose text and tool call interleave becomes one message in AG-UI, A2A and SQLite."""

import asyncio
import base64
import json
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

from rich.console import Console
from rich.table import Table

from agent_events import EventBus, encode
from agent_events.storage import Store

HERE = Path(__file__).parent


async def model():
    """Plays the capture at a model's pace."""
    for frame in (HERE / "mixed-turn.sse").read_bytes().split(b"\n\n"):
        await asyncio.sleep(0.1)
        yield frame + b"\n\n"


async def stored_run(db):
    async with Store(db) as store:
        run = EventBus(store).run("demo", "When is high tide in Brest?")
        events = run.subscribe()
        async with run:
            await run.turn(model())
        return [event async for event in events]


def in_ag_ui(events):
    """What the official JavaScript client builds from our bytes."""
    job = json.dumps({"bodies": [base64.b64encode(b"".join(encode(events, "ag-ui"))).decode()]})
    client = HERE.parent / "tests/js/agui_judge.mjs"
    verdict = json.loads(subprocess.check_output(["node", client], input=job, text=True))
    [message] = [message for message in verdict["messages"] if message["role"] == "assistant"]
    [call] = [call["function"] for call in message["toolCalls"]]
    ttft = message["metadata"]["time_to_first_text"]
    return message["id"], message["content"], call["name"], call["arguments"], ttft


def in_a2a(events):
    updates = [json.loads(frame[5:]).get("artifactUpdate", {}) for frame in encode(events, "a2a")]
    [artifact] = [update["artifact"] for update in updates if update.get("lastChunk")]
    _thought, call, text = artifact["parts"]
    ttft = artifact["metadata"]["time_to_first_text"]
    return artifact["artifactId"], text["text"], call["data"]["name"], call["metadata"]["arguments"], ttft


def in_sqlite(db):
    with closing(sqlite3.connect(db)) as connection:
        [row] = connection.execute(
            """SELECT m.id, m.text, c.name, c.arguments, m.time_to_first_text
               FROM messages m JOIN tool_calls c ON (c.session_id, c.seq) = (m.session_id, m.seq)"""
        )
    return row


def main():
    with tempfile.TemporaryDirectory() as folder:
        db = Path(folder) / "demo.db"
        events = asyncio.run(stored_run(db))
        seen = {"AG-UI client": in_ag_ui(events), "A2A artifact": in_a2a(events), "SQLite row": in_sqlite(db)}

    table = Table("Output", "The one message", title="examples/mixed-turn.sse", show_lines=True)
    for output, (message_id, text, name, arguments, ttft) in seen.items():
        table.add_row(
            output, f"id    {message_id}\ntext  {text}\ncall  {name}({arguments})\nTTFT  {ttft:.3f} s"
        )
    Console().print(table)
    timing = events[-2].timing
    first_chunk, call = timing.time_to_first_chunk, timing.time_to_calls[0]
    print(f"The first chunk came at {first_chunk:.3f} s, and the call at {call:.3f} s.")
    print("TTFT counts neither: it runs to the first text that a person can read.")


main()
