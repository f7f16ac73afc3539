// Feeds AG-UI bytes to the real HttpAgent through a stub fetch, so no socket is opened.
// Reads one job a line, {bodies: [base64, ...], client?, messages?}, and answers each with a line.
// The bodies are runs of one agent, in order. The client only warns when it drops data, and accepts a
// stream that just stops, so both are reported.
import { createInterface } from "node:readline";

let warnings;
console.warn = (...args) => warnings.push(args.map(String).join(" "));
console.error = () => {}; // the same failure is thrown

async function judge({ bodies, client = "@ag-ui/client", messages = [] }) {
  const { HttpAgent } = await import(client);
  const agent = new HttpAgent({ url: "http://127.0.0.1/never-contacted", initialMessages: messages });
  const verdict = { error: null, ending: null };
  warnings = [];
  try {
    for (const body of bodies) {
      globalThis.fetch = async () =>
        new Response(Buffer.from(body, "base64"), { headers: { "content-type": "text/event-stream" } });
      let last;
      await agent.runAgent({}, { onEvent: ({ event }) => void (last = event) });
      if (!["RUN_FINISHED", "RUN_ERROR"].includes(last?.type)) throw new Error("the run has no ending");
      verdict.ending = last;
    }
  } catch (thrown) {
    verdict.error = thrown?.message ?? String(thrown);
  }
  return { ...verdict, warnings, messages: agent.messages, state: agent.state };
}

for await (const line of createInterface({ input: process.stdin })) {
  process.stdout.write(JSON.stringify(await judge(JSON.parse(line))) + "\n");
}
