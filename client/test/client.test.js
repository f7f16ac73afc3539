import assert from "node:assert/strict";
import { test } from "node:test";
import { AgentClient, Thread } from "../dist/index.js";

/** Answers each `fetch` with the next response, and lists the requests. */
function answering(context, ...responses) {
  const requests = [];
  context.mock.method(globalThis, "fetch", async (url, init) => {
    requests.push({ url, ...init });
    return responses.shift() ?? Promise.reject(new TypeError("Failed to fetch"));
  });
  return requests;
}

const refusal = (status, code, message) => Response.json({ error: { code, message } }, { status });
const client = new AgentClient({ url: "/agent/" });

test("a token is refreshed once after a 401", async (context) => {
  const requests = answering(context, refusal(401, "unauthorized", "No."), refusal(401, "unauthorized", "No."));
  const signed = new AgentClient({ url: "", headers: ({ refresh }) => ({ authorization: refresh ? "new" : "old" }) });
  await assert.rejects(signed.threads(), { name: "AgentError", kind: "auth", message: "No." });
  assert.deepEqual(
    requests.map(({ headers }) => headers.authorization),
    ["old", "new"],
  );
});

test("every failure is typed, and has a sentence", async (context) => {
  answering(
    context,
    refusal(409, "busy", "The thread is busy."),
    new Response("<h1>Bad gateway</h1>", { status: 502 }),
  );
  await assert.rejects(client.threads(), { kind: "conflict", code: "busy", message: "The thread is busy." });
  await assert.rejects(client.threads(), { kind: "server", message: /^The server could not take/ });
  await assert.rejects(client.threads(), { kind: "network", message: "The server cannot be reached." });
  const unsigned = new AgentClient({ url: "", headers: () => Promise.reject(new Error("Expired")) });
  await assert.rejects(unsigned.threads(), { kind: "auth", code: "no_credentials" });
});

test("a user's text stays text in a URL", async (context) => {
  const requests = answering(context, Response.json({}), Response.json({}));
  await client.threads({ q: "a&owner=*" });
  await client.updateThread("a/b?c#d", { title: "x" });
  assert.deepEqual(
    requests.map(({ url }) => url),
    ["/agent/ag-ui/threads?q=a%26owner%3D*", "/agent/ag-ui/threads/a%2Fb%3Fc%23d"],
  );
});

test("a send is retried with the same ids, so that the server runs it once", async (context) => {
  const requests = answering(context, new Response("", { status: 503 }), new Response(""));
  assert.equal(await new Thread(client, "t").send("Hello"), true);
  assert.equal(requests.length, 2);
  assert.equal(requests[0].body, requests[1].body);
});

test("a refused message returns to the draft, before what was typed since", async (context) => {
  answering(context, refusal(400, "invalid_request", "Too long."));
  const thread = new Thread(client, "t");
  const sending = thread.send("First");
  thread.setDraft("Second");
  assert.equal(await sending, false);
  const { draft, messages, error, isRunning } = thread.getSnapshot();
  assert.deepEqual([draft, messages, error.message, isRunning], ["First\nSecond", [], "Too long.", false]);
});
