import assert from "node:assert/strict";
import { test } from "node:test";
import { batches } from "../dist/sse.js";

const frame = (event, id) => `${id ? `id: ${id}\n` : ""}data: ${JSON.stringify(event)}\n\n`;
const text = (delta) => ({ type: "TEXT_MESSAGE_CONTENT", messageId: "m", delta });

/** Reads a stream that arrives in pieces of some bytes, and gives its deltas, its last cursor and its error. */
async function read(body, size) {
  const bytes = new TextEncoder().encode(body);
  const pieces = [];
  for (let start = 0; start < bytes.length; start += size) pieces.push(bytes.slice(start, start + size));
  const seen = { deltas: [], cursor: "before" };
  try {
    for await (const { events, cursor } of batches(new Response(ReadableStream.from(pieces)), seen.cursor)) {
      seen.deltas.push(...events.map(({ delta }) => delta));
      seen.cursor = cursor;
    }
  } catch (error) {
    seen.error = [error.code, error.isRetryable];
  }
  return seen;
}

test("a stream reads the same however its bytes are split", async () => {
  const body = `: ping\n\n${frame(text("é\n\n"))}${frame(text("😀\u2028"), "1")}${frame(text("id: 9"), "2")}`;
  for (let size = 1; size < 40; size++) {
    assert.deepEqual(await read(body, size), { deltas: ["é\n\n", "😀\u2028", "id: 9"], cursor: "2" });
  }
});

test("frames after the last cursor are dropped, since resuming repeats them", async () => {
  const body = `${frame(text("a"), "1")}${frame(text("b"))}id: 2\ndata: {"type":`;
  assert.deepEqual(await read(body, 999), { deltas: ["a"], cursor: "1" });
});

test("a deploy's error ends the connection and not the run", async () => {
  const body = frame(text("a"), "1") + frame({ type: "RUN_ERROR", code: "reconnect", message: "Reconnect." });
  assert.deepEqual(await read(body, 999), { deltas: ["a"], cursor: "1", error: ["reconnect", true] });
});
