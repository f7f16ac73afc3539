// The hooks with no components. A test calls `show(options)`, and then uses `chat`, `list` and `client`.
import { AgentClient } from "agent-events-client";
import { useThreadList } from "agent-events-client/react";
import { useAgentChat } from "agent-events-client/use-chat";
import { StrictMode } from "react";
import { createRoot } from "react-dom/client";

const headers = ({ refresh }) => ({ authorization: (window.token = refresh ? window.nextToken : (window.token ?? "a")) });
const client = (window.client = new AgentClient({ url: "/agent", headers }));
window.finished = [];

function Page(options) {
  const onFinish = ({ isAbort }) => finished.push(isAbort ? "stopped" : "done");
  window.chat = useAgentChat({ client, threadId: "t", onFinish, ...options });
  window.list = useThreadList(client);
  window.texts = chat.messages.map(({ parts }) => parts.map((part) => part.text).join("").trim());
}

const root = createRoot(document.getElementById("root"));
window.show = (options) => root.render(<StrictMode><Page {...options} /></StrictMode>);
