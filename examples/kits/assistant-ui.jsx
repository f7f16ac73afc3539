// assistant-ui, with edit, regenerate, ratings, uploads and its own thread list.
import {
  ActionBarPrimitive as Action,
  AssistantRuntimeProvider,
  ComposerPrimitive as Composer,
  MessagePrimitive,
  ThreadListItemPrimitive as Item,
  ThreadListPrimitive as List,
  ThreadPrimitive,
  useAssistantTool,
} from "@assistant-ui/react";
import { useAgentRuntime } from "agent-events-client/assistant-ui";
import { createRoot } from "react-dom/client";
import { accentTool, Call, client, Open, PLACEHOLDER, Sidebar, useAccent, useThreadId } from "./parts.jsx";

function Page() {
  const [threadId, onThreadIdChange] = useThreadId();
  const { runtime, thread, threads } = useAgentRuntime({ client, threadId, onThreadIdChange });
  useAccent(thread);
  return (
    <AssistantRuntimeProvider runtime={runtime}>
      <Sidebar list={threads}>
        <List.New>New thread</List.New>
        <List.Items>
          {() => (
            <Item.Root className="thread">
              <Item.Trigger><Item.Title fallback="Untitled" /></Item.Trigger>
              <Item.Delete aria-label="Delete">×</Item.Delete>
            </Item.Root>
          )}
        </List.Items>
      </Sidebar>
      <Chat thread={thread} />
    </AssistantRuntimeProvider>
  );
}

const tool = { toolName: accentTool.name, type: "frontend", ...accentTool };

function Chat({ thread }) {
  useAssistantTool(tool);
  return (
    <main>
      <div className="messages">
        <div>
          <ThreadPrimitive.Messages>
            {({ message }) => (message.composer.isEditing ? <Editor /> : <Message {...message} />)}
          </ThreadPrimitive.Messages>
        </div>
      </div>
      <Open thread={thread} />
      <Composer.Attachments>{({ attachment }) => <small>{attachment.name}</small>}</Composer.Attachments>
      <Composer.Root>
        <Composer.Input aria-label="Message" placeholder={PLACEHOLDER} />
        <Composer.AddAttachment>Attach</Composer.AddAttachment>
        <Composer.Cancel>Stop</Composer.Cancel>
        <Composer.Send>Send</Composer.Send>
      </Composer.Root>
    </main>
  );
}

const components = {
  Text: ({ text }) => <p>{text}</p>,
  tools: { Fallback: ({ toolName, args, result }) => <Call name={toolName} input={args} output={result} /> },
};

function Message({ role, status, attachments, metadata }) {
  return (
    <MessagePrimitive.Root className={`message ${role}`}>
      {attachments?.map(({ id, name, content: [file] }) => <a key={id} href={file.image ?? file.data}>{name}</a>)}
      <MessagePrimitive.Parts components={components} />
      {status?.type === "incomplete" && <small>{status.error ? `Failed: ${status.error}` : "Stopped."}</small>}
      {role === "user" ? (
        <Action.Edit className="action">Edit</Action.Edit>
      ) : (
        <>
          <Action.Reload className="action">Regenerate</Action.Reload>
          <Action.FeedbackPositive className="action" aria-pressed={!!metadata.submittedFeedback}>Good</Action.FeedbackPositive>
        </>
      )}
    </MessagePrimitive.Root>
  );
}

function Editor() {
  return (
    <Composer.Root>
      <Composer.Input aria-label="Edited message" autoFocus />
      <Composer.Cancel>Cancel</Composer.Cancel>
      <button>Save</button>
    </Composer.Root>
  );
}

createRoot(document.getElementById("root")).render(<Page />);
