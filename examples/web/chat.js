// A chat page on the official AG-UI client: a frontend tool, an approval, stop, and reload in mid-answer.
import { HttpAgent } from "@ag-ui/client";

const $ = (id) => document.getElementById(id);

const address = new URL(location);
const isKnownThread = address.searchParams.has("thread");
const threadId = address.searchParams.get("thread") ?? crypto.randomUUID();
const threadUrl = `agent/ag-ui/threads/${encodeURIComponent(threadId)}`;

const tools = [
  {
    name: "set_accent",
    description: "Sets the accent colour of the page.",
    parameters: { type: "object", properties: { colour: { type: "string" } }, required: ["colour"] },
  },
];

function setAccent({ colour }) {
  document.documentElement.style.setProperty("--accent", colour);
  return `The accent is now ${colour}.`;
}

// The client has no reconnection of its own. Restoring is a run whose request is a GET of the thread's events.
class ThreadAgent extends HttpAgent {
  requestInit(input) {
    return this.url.endsWith("/events") ? { signal: this.abortController.signal } : super.requestInit(input);
  }
}

const agent = new ThreadAgent({ url: "agent/ag-ui", threadId });
agent.subscribe({ onMessagesChanged: ({ messages }) => render(messages) });

function element(tag, className, text) {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

function render(messages) {
  const results = new Map(messages.map((message) => [message.toolCallId, message.content]));
  const bubbles = messages
    .filter(({ role }) => role === "user" || role === "assistant")
    .map((message) => {
      const bubble = element("div", `bubble ${message.role}`, message.content);
      for (const { id, function: call } of message.toolCalls ?? []) {
        const result = results.has(id) ? `\n→ ${results.get(id)}` : "";
        bubble.append(element("code", "call", `${call.name}(${call.arguments})${result}`));
      }
      return bubble;
    });
  $("messages").replaceChildren(...bubbles);
  $("messages").scrollTop = $("messages").scrollHeight;
}

function showBusy(isBusy) {
  $("send").hidden = isBusy;
  $("stop").hidden = !isBusy;
}

async function run({ url = "agent/ag-ui", resume } = {}) {
  let outcome;
  agent.url = url;
  $("notice").textContent = "";
  showBusy(true);
  try {
    await agent.runAgent(
      { tools, resume },
      {
        onRunFinishedEvent: ({ event }) => void (outcome = event.outcome),
        onRunErrorEvent: ({ event }) => void ($("notice").textContent = event.message),
      },
    );
  } catch (error) {
    $("notice").textContent = error.message;
  }
  showBusy(false);
  if (outcome?.type === "cancelled") $("notice").textContent = "Stopped.";
  if (outcome?.interrupts) askApproval(outcome.interrupts[0]);
  if (outcome?.pendingToolCallIds) await answerCalls(outcome.pendingToolCallIds);
}

function answerCalls(ids) {
  const calls = agent.messages.flatMap((message) => message.toolCalls ?? []).filter(({ id }) => ids.includes(id));
  for (const call of calls) {
    const content = setAccent(JSON.parse(call.function.arguments));
    agent.addMessage({ id: crypto.randomUUID(), role: "tool", toolCallId: call.id, content });
  }
  return run();
}

function askApproval(interrupt) {
  const show = (isShown) => {
    $("approval").hidden = !isShown;
    $("send").disabled = isShown;
  };
  const answer = (approved) => () => {
    show(false);
    run({ resume: [{ interruptId: interrupt.id, status: "resolved", payload: { approved } }] });
  };
  $("approval").querySelector("span").textContent = interrupt.message;
  $("approve").onclick = answer(true);
  $("deny").onclick = answer(false);
  show(true);
}

$("ask").onsubmit = (event) => {
  event.preventDefault();
  if ($("send").hidden) return;
  history.replaceState(null, "", `?thread=${encodeURIComponent(threadId)}`);
  agent.addMessage({ id: crypto.randomUUID(), role: "user", content: $("question").value });
  $("question").value = "";
  run();
};

// A run outlives its connection, so stopping it takes a request.
$("stop").onclick = () => fetch(`${threadUrl}/cancel`, { method: "POST" });

if (isKnownThread) run({ url: `${threadUrl}/events` });
