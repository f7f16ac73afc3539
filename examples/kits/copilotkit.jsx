// CopilotKit's chat, with `runtimeUrl` pointing straight at agent-events.
import { CopilotChatView, CopilotKitProvider, useFrontendTool, useRenderTool } from "@copilotkit/react-core/v2";
import "@copilotkit/react-core/v2/styles.css";
import { useAgentChatView } from "agent-events-client/copilotkit";
import { createRoot } from "react-dom/client";
import { z } from "zod";
import { accentTool, Call, client, Open, Threads, useAccent, useThreadId } from "./parts.jsx";

function Page() {
  const [threadId, setThreadId] = useThreadId();
  const { view, thread } = useAgentChatView({ client, threadId });
  const { name, description, execute } = accentTool;
  useFrontendTool({ name, description, parameters: z.object({ colour: z.string() }), handler: execute });
  useRenderTool({ name: "*", render: ({ name, parameters, result }) => <Call name={name} input={parameters} output={result} /> });
  useAccent(thread);
  return (
    <>
      <Threads current={threadId} onChoose={setThreadId} />
      <main>
        <div className="chat">
          <CopilotChatView {...view} />
        </div>
        <Open thread={thread} />
      </main>
    </>
  );
}

createRoot(document.getElementById("root")).render(
  <CopilotKitProvider runtimeUrl={`${client.url}/copilotkit`} enableInspector={false}>
    <Page />
  </CopilotKitProvider>,
);
