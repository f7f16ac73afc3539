// The AI SDK's `useChat`, with uploads, ratings, and a queue for messages that are sent during an answer.
import { describeEnding } from "agent-events-client";
import { useAgentChat } from "agent-events-client/use-chat";
import { getToolName, isToolUIPart } from "ai";
import { createRoot } from "react-dom/client";
import { accentTool, Call, client, Open, PLACEHOLDER, Threads, useAccent, useThreadId } from "./parts.jsx";

function Page() {
  const [threadId, setThreadId] = useThreadId();
  const { messages, stop, regenerate, thread } = useAgentChat({ client, threadId, tools: [accentTool], onBusy: "queue" });
  useAccent(thread);
  return (
    <>
      <Threads current={threadId} onChoose={setThreadId} />
      <main>
        <div className="messages">
          <div>
            {messages.map(({ id, role, parts, metadata }) => (
              <div key={id} className={`message ${role}`}>
                {parts.map((part, index) => <Part key={index} part={part} />)}
                {metadata?.outcome && <small>{describeEnding(metadata)}</small>}
                {role === "assistant" && !thread.isRunning && (
                  <>
                    <button className="action" onClick={() => regenerate({ messageId: id })}>Regenerate</button>
                    <button className="action" aria-pressed={thread.ratings[id] === 1} onClick={() => thread.rate(id, 1)}>Good</button>
                  </>
                )}
              </div>
            ))}
          </div>
        </div>
        <Open thread={thread} />
        {thread.attachments.map(({ id, name, progress }) => (
          <button key={id} className="action" onClick={() => thread.detach(id)}>
            {name} <progress value={progress} /> ×
          </button>
        ))}
        <form onSubmit={(event) => (event.preventDefault(), thread.submit())}>
          <input aria-label="Message" placeholder={PLACEHOLDER} value={thread.draft} onChange={(event) => thread.setDraft(event.target.value)} />
          <input type="file" aria-label="Attach" value="" onChange={(event) => thread.attach(event.target.files[0])} />
          <button type="button" disabled={!thread.isRunning} onClick={stop}>Stop</button>
          <button>Send</button>
        </form>
      </main>
    </>
  );
}

function Part({ part }) {
  if (part.type === "text") return <p>{part.text}</p>;
  if (part.type === "file") return <a href={part.url}>{part.filename}</a>;
  return isToolUIPart(part) && <Call name={getToolName(part)} input={part.input} output={part.output ?? part.errorText} />;
}

createRoot(document.getElementById("root")).render(<Page />);
