"""One more run on a thread of 10,000 messages, beside one of 1,000: `python -m benchmarks.long_thread`."""

import asyncio
import json
import tempfile
import time
from functools import partial
from itertools import count

from agent_events.core.ids import new_id
from agent_events.events import InputMessage, LlmResponse, RunEnd, RunStart
from agent_events.parts import Text
from agent_events.server import App
from benchmarks.timing import against, best_cpu

LENGTHS = (1_000, 10_000)
SENTENCE = "This is a message of a usual length for a chat, with a few more words to fill its line. " * 2


async def agent(run):
    return SENTENCE


def exported(thread, length):
    """Yields the lines of a thread with one run for each question and its answer."""
    line, seqs = {"v": 1, "session_id": thread, "owner": None, "at": "2026-01-01T00:00:00Z"}, count(1)
    for number in range(length // 2):
        said = {"parts": [Text(text=SENTENCE)]}
        for event in (
            RunStart(session_id=thread),
            InputMessage(**said, is_input=True),
            LlmResponse(
                **said, response_id=f"r{number}", message_id=new_id(), partial=False, finish_reason="stop"
            ),
            RunEnd(outcome="completed"),
        ):
            yield json.dumps(line | {"seq": next(seqs), "event": event.model_dump(mode="json")})


async def request(app, method, path, body=b""):
    """Calls the app with no socket, so that the CPU time is the server's alone."""
    incoming, sent = asyncio.Queue(), []
    incoming.put_nowait({"type": "http.request", "body": body})

    async def send(message):
        sent.append(message.get("body", b""))

    scope = {"type": "http", "method": method, "path": path, "query_string": b""}
    await app(scope | {"headers": [(b"host", b"localhost")]}, incoming.get, send)
    if b"RUN_FINISHED" not in b"".join(sent[-2:]):
        raise RuntimeError(f"The run did not finish: {sent[-2:]!r:.300}")
    return sent


class Client:
    """Sends one more message: alone, or behind all that the thread holds."""

    def __init__(self, app, thread):
        self.app, self.thread, self.held = app, thread, []

    async def reload(self):
        stream = b"".join(await request(self.app, "GET", f"/ag-ui/threads/{self.thread}/events"))
        snapshots = [line for line in stream.splitlines() if b'"MESSAGES_SNAPSHOT"' in line]
        self.held = [json.dumps(message).encode() for message in json.loads(snapshots[-1][5:])["messages"]]

    async def send(self, *, whole_list):
        question = json.dumps({"id": new_id(), "role": "user", "content": SENTENCE}).encode()
        messages = b",".join([*self.held, question]) if whole_list else question
        ids = self.thread.encode(), new_id().encode()
        body = b'{"threadId":"%b","runId":"%b","protocolVersion":"1.0","messages":[%b]}' % (*ids, messages)
        sent = await request(self.app, "POST", "/ag-ui", body)
        if (b"MESSAGES_SNAPSHOT" in sent[1][:500]) == whole_list:
            raise RuntimeError("A snapshot must come to the client that is behind, and to no other.")
        if whole_list:
            ends = (line for line in b"".join(sent).splitlines() if b"TEXT_MESSAGE_END" in line)
            answer = {"id": json.loads(next(ends)[5:])["messageId"], "role": "assistant", "content": SENTENCE}
            self.held += [question, json.dumps(answer).encode()]


async def measure(db):
    app = App(agent, db, history="server")
    async with app.lifespan():
        clients = {length: Client(app, f"thread-{length}") for length in LENGTHS}
        for length, client in clients.items():
            await app.bus.store.import_(exported(client.thread, length))
            started = time.process_time()
            await client.reload()
            print(f"The first reload of {length:,} messages: {time.process_time() - started:.2f} s of CPU")
        for name, whole_list in (("its whole list", True), ("only the new message", False)):
            jobs = {length: partial(client.send, whole_list=whole_list) for length, client in clients.items()}
            short, long = (await best_cpu(jobs, 7)).values()
            print(
                f"One more run, by a client that sends {name}: {short * 1000:.1f} ms of CPU at "
                f"{LENGTHS[0]:,} messages, {long * 1000:.1f} ms at {LENGTHS[1]:,}:",
                against(long / short, at_most=5),
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(measure(f"{folder}/threads.db"))
