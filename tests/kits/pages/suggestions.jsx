// CopilotKit with suggestions. `?bare` leaves our package out, and `?single` uses the single endpoint.
import { CopilotChat, CopilotChatView, CopilotKitProvider, useConfigureSuggestions } from "@copilotkit/react-core/v2";
import "@copilotkit/react-core/v2/styles.css";
import { AgentClient } from "agent-events-client";
import { useAgentChatView } from "agent-events-client/copilotkit";
import { createRoot } from "react-dom/client";

const client = new AgentClient({ url: "/agent" });
const query = new URLSearchParams(location.search);
const threadId = query.get("thread");
const View = () => <CopilotChatView {...useAgentChatView({ client, threadId }).view} />;

function Page() {
  useConfigureSuggestions({ instructions: "Be brief.", available: "after-first-message" });
  return <main>{query.has("bare") ? <CopilotChat threadId={threadId} /> : <View />}</main>;
}

createRoot(document.getElementById("root")).render(
  <CopilotKitProvider runtimeUrl="/agent/copilotkit" useSingleEndpoint={query.has("single")} enableInspector={false}>
    <Page />
  </CopilotKitProvider>,
);
