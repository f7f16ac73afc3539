// A two-turn tool conversation with a server, by each official JavaScript client of AG-UI and A2A.
// Reads one job a line, {client, url, question, tool, result}, and answers with {call, answer} or {error}.
import { randomUUID } from "node:crypto";
import { createInterface } from "node:readline";

console.warn = (...args) => {
  throw new Error(`The client warned: ${args.join(" ")}`);
};

async function agUi(module, { url, question, tool, result }) {
  const { HttpAgent } = await import(module);
  const agent = new HttpAgent({ url: `${url}/ag-ui` });
  const run = () =>
    agent.runAgent({ tools: [tool] }, { onRunErrorEvent: ({ event }) => void failures.push(event.message) });
  const failures = [];
  agent.addMessage({ id: randomUUID(), role: "user", content: question });
  await run();
  const [call] = agent.messages.findLast((message) => message.role === "assistant").toolCalls;
  agent.addMessage({ id: randomUUID(), role: "tool", toolCallId: call.id, content: result });
  await run();
  if (failures.length) throw new Error(failures.join());
  return { call: [call.function.name, JSON.parse(call.function.arguments)], answer: agent.messages.at(-1).content };
}

// `send` takes parts and the task, and gives the whole artifact's parts, the last state and the task.
async function a2a(send, { question, result }) {
  const first = await send([{ text: question }], {});
  if (!/input.required/i.test(first.state)) throw new Error(`The task is ${first.state}`);
  const { data: call } = first.parts.find((part) => part.metadata?.adk_type === "function_call");
  const answer = { data: { id: call.id, response: { result } }, metadata: { adk_type: "function_response" } };
  const second = await send([answer], first.task);
  if (!/completed/i.test(second.state)) throw new Error(`The task is ${second.state}`);
  const texts = second.parts.filter((part) => !part.metadata?.adk_thought).map((part) => part.text ?? "");
  return { call: [call.name, call.args], answer: texts.join("") };
}

async function a2aCurrent(transport, job) {
  const { SendMessageRequest, StreamResponse } = await import("@a2a-js/sdk");
  const clients = await import("@a2a-js/sdk/client");
  const client = await new clients.ClientFactory({ transports: [new clients[transport]()] }).createFromUrl(job.url);
  return a2a(async (parts, task) => {
    const message = { messageId: randomUUID(), role: "ROLE_USER", parts, ...task, metadata: { tools: [job.tool] } };
    const seen = {};
    for await (const response of client.sendMessageStream(SendMessageRequest.fromJSON({ message }))) {
      const { artifactUpdate, statusUpdate } = StreamResponse.toJSON(response);
      if (artifactUpdate?.lastChunk) seen.parts = artifactUpdate.artifact.parts;
      if (statusUpdate) Object.assign(seen, stateOf(statusUpdate));
    }
    return seen;
  }, job);
}

async function a2aOld(job) {
  const { ClientFactory } = await import("a2a-sdk-0.3/client");
  const client = await new ClientFactory().createFromUrl(job.url);
  return a2a(async (given, task) => {
    const parts = given.map((part) => ({ kind: part.data ? "data" : "text", ...part }));
    const message = { kind: "message", messageId: randomUUID(), role: "user", parts, ...task };
    const seen = {};
    for await (const event of client.sendMessageStream({ message, metadata: { tools: [job.tool] } })) {
      if (event.lastChunk) seen.parts = event.artifact.parts;
      if (event.kind === "status-update") Object.assign(seen, stateOf(event));
    }
    return seen;
  }, job);
}

const stateOf = ({ status, taskId, contextId }) => ({ state: status.state, task: { taskId, contextId } });

const clients = {
  "ag-ui": (job) => agUi("@ag-ui/client", job),
  "ag-ui 0.0.59": (job) => agUi("ag-ui-client-0.0.59", job),
  "a2a js json-rpc": (job) => a2aCurrent("JsonRpcTransportFactory", job),
  "a2a js rest": (job) => a2aCurrent("RestTransportFactory", job),
  "a2a js 0.3": a2aOld,
};

for await (const line of createInterface({ input: process.stdin })) {
  const job = JSON.parse(line);
  const outcome = await clients[job.client](job).catch((thrown) => ({ error: thrown.stack }));
  process.stdout.write(JSON.stringify(outcome) + "\n");
}
