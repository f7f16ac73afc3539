"use client";
import { randomUUID } from "@ag-ui/client";
import {
  type AppendMessage,
  type AssistantRuntime,
  type AttachmentAdapter,
  type CompleteAttachment,
  type ExternalStoreAdapter,
  type MessageStatus,
  type ThreadMessageLike,
  useExternalStoreRuntime,
} from "@assistant-ui/react";
import { fromAgUiMessages } from "@assistant-ui/react-ag-ui";
import { toToolsJSONSchema } from "assistant-stream";
import { useEffect, useMemo } from "react";
import type { AgentClient } from "./client.js";
import { contentOf, endingOf, type FileLink, isFailure, modalityOf } from "./messages.js";
import { type ThreadListView, type ThreadOptions, type ThreadView, useThread, useThreadList } from "./react.js";
import type { ThreadState } from "./thread.js";
import type { Content, RunSettings } from "./types.js";

const NO_ITEMS: readonly never[] = [];

export interface RuntimeOptions extends ThreadOptions {
  /** Is called when the user opens another thread, or a new one. */
  onThreadIdChange?: (threadId: string) => void;
  /** Further adapters of assistant-ui's, such as `speech`. */
  adapters?: ExternalStoreAdapter["adapters"];
}

/** Makes a runtime for `AssistantRuntimeProvider`. `thread` and `threads` have what assistant-ui has no place for. */
export function useAgentRuntime(options: RuntimeOptions): {
  runtime: AssistantRuntime;
  thread: ThreadView;
  threads: ThreadListView;
} {
  const { client, threadId, onThreadIdChange: open = () => {} } = options;
  const thread = useThread(options, () => settingsOf(runtime));
  const threads = useThreadList(client);
  const { messages, questions, ratings, isRunning } = thread;
  const send = async (message: AppendMessage) => {
    const onBusy = message.steer === undefined ? {} : ({ onBusy: message.steer ? "steer" : "queue" } as const);
    await thread.send(contentOfMessage(message), { ...onBusy, props: message.runConfig?.custom });
  };

  const runtime: AssistantRuntime = useExternalStoreRuntime<ThreadMessageLike>({
    messages: useMemo(
      () => converted({ messages, questions, ratings, isRunning }),
      [messages, questions, ratings, isRunning],
    ),
    convertMessage: asItIs,
    state: thread.state as ExternalStoreAdapter["state"],
    isLoading: thread.isLoading,
    isRunning,
    onNew: send,
    // Without a queue, assistant-ui sends and saves nothing during a run. Ours is the server's, in `thread.waiting`.
    queue: { items: NO_ITEMS, steerItems: NO_ITEMS, enqueue: send, steer: send, move() {}, edit() {}, remove() {} },
    onEdit: async (message) => {
      await thread.edit(message.sourceId ?? "", contentOfMessage(message), { props: message.runConfig?.custom });
    },
    onReload: async (parentId, { runConfig }) => {
      await thread.regenerate(parentId ?? undefined, { props: runConfig?.custom });
    },
    onCancel: async () => void (await thread.stop()),
    onRefetchThread: async () => thread.reload(),
    onAddToolResult: ({ toolCallId, result, isError }) =>
      void thread.addToolResult(toolCallId, result, isError ? String(result) : undefined),
    onRespondToToolApproval: ({ approvalId, approved, reason }) => void thread.answer(approvalId, { approved, reason }),
    adapters: {
      attachments: useMemo(() => uploader(client), [client]),
      feedback: {
        submit: ({ message, type, comment }) => thread.rate(message.id, type === "positive" ? 1 : -1, comment),
      },
      threadList: {
        threadId,
        threads: useMemo(
          () =>
            threads.threads.map((each) => ({ id: each.threadId, title: each.title ?? undefined, status: "regular" })),
          [threads.threads],
        ),
        onSwitchToThread: open,
        onSwitchToNewThread: () => open(randomUUID()),
        onRename: async (id, title) => void (await threads.rename(id, title)),
        onArchive: async (id) => void (await threads.archive(id)),
        onDelete: async (id) => {
          if ((await threads.remove(id)) && id === threadId) open(randomUUID());
        },
      },
      ...options.adapters,
    },
  });
  useSharedDraft(runtime, thread);
  return { runtime, thread, threads };
}

function asItIs(message: ThreadMessageLike): ThreadMessageLike {
  return message;
}

/** Reads the tools and instructions that the page has given assistant-ui. */
function settingsOf(runtime: AssistantRuntime): RunSettings {
  const { tools = {}, system } = runtime.thread.getModelContext();
  const human = () => Promise.reject(new Error("A tool that asks the user must have no execute, and use addResult."));
  return {
    context: system ? [{ description: "system", value: system }] : [],
    tools: Object.entries(toToolsJSONSchema(tools)).map(([name, { description = "", parameters }]) => {
      const execute = tools[name]?.execute;
      return {
        name,
        description,
        parameters,
        execute: execute && ((args, call) => execute(args, { toolCallId: call.id, abortSignal: call.signal, human })),
      };
    }),
  };
}

/** Keeps assistant-ui's composer and the thread's draft alike, so that a message that fails comes back to it. */
function useSharedDraft(runtime: AssistantRuntime, { subscribe, getSnapshot, setDraft, detach }: ThreadView): void {
  useEffect(() => {
    const { composer } = runtime.thread;
    const toComposer = () => {
      const { draft, attachments } = getSnapshot();
      if (draft !== text) {
        text = draft;
        composer.setText(text);
      }
      const file = attachments.find(({ url }) => url);
      if (!file?.url) return;
      detach(file.id);
      void composer.addAttachment(attachmentOf(file.id, { ...file, url: file.url }));
    };
    const toDraft = () => {
      if (composer.getState().text === text) return;
      text = composer.getState().text;
      setDraft(text);
    };
    let text = composer.getState().text;
    toComposer();
    const unsubscribes = [subscribe(toComposer), composer.subscribe(toDraft)];
    return () => {
      for (const unsubscribe of unsubscribes) unsubscribe();
    };
  }, [runtime, subscribe, getSnapshot, setDraft, detach]);
}

function converted(thread: Pick<ThreadState, "messages" | "questions" | "ratings" | "isRunning">): ThreadMessageLike[] {
  const endings = new Map(thread.messages.map((message) => [message.id, endingOf(message)]));
  const own = thread.messages
    .filter(({ subagentRunId }) => !subagentRunId)
    .map((each) => (each.role === "tool" ? { ...each, isError: isFailure(each) } : each));
  return fromAgUiMessages(own).map((message, index, all): ThreadMessageLike => {
    if (message.role !== "assistant") return message;
    const parts = typeof message.content === "string" ? [] : message.content; // only an empty answer is a string
    const content = parts.map((part) => {
      if (part.type !== "tool-call") return part;
      const asked = thread.questions.find(({ toolCallId }) => toolCallId === part.toolCallId);
      return asked ? { ...part, approval: { id: asked.id, prompt: asked.message } } : part;
    });
    const ending = endings.get(message.id ?? "");
    const score = thread.ratings[message.id ?? ""];
    let status: MessageStatus | undefined =
      thread.isRunning && index === all.length - 1 ? { type: "running" } : message.status;
    if (ending)
      status = { type: "incomplete", reason: ending.error ? "error" : "cancelled", error: ending.error?.message };
    const submittedFeedback = score && ({ type: score > 0 ? "positive" : "negative" } as const);
    return { ...message, content, status, metadata: { ...message.metadata, submittedFeedback } };
  });
}

function contentOfMessage({ content, attachments = [] }: AppendMessage): Content {
  const text = content.flatMap((part) => (part.type === "text" ? [part.text] : [])).join("\n");
  const files = attachments.flatMap(({ name, contentType, content }) =>
    content.flatMap((part): FileLink[] => {
      if (part.type === "image") return [{ url: part.image, type: contentType ?? "image/*", name }];
      return part.type === "file" ? [{ url: part.data, type: part.mimeType, name }] : [];
    }),
  );
  return contentOf(text, files);
}

function attachmentOf(id: string, { url, type, name = "file" }: FileLink): CompleteAttachment {
  const isImage = modalityOf(type) === "image";
  return {
    id,
    name,
    type: isImage ? "image" : "document",
    contentType: type,
    status: { type: "complete" },
    content: [isImage ? { type: "image", image: url } : { type: "file", data: url, mimeType: type, sourceType: "url" }],
  };
}

/** Uploads a file as soon as it is attached. */
function uploader(client: AgentClient): AttachmentAdapter {
  const uploads = new Map<string, { done: Promise<{ url: string }>; abort: AbortController }>();
  return {
    accept: "*",
    async *add({ file }) {
      const type = modalityOf(file.type) === "image" ? "image" : "document";
      const pending = { id: randomUUID(), type, name: file.name, contentType: file.type, file };
      const abort = new AbortController();
      let report = (_: number) => {};
      const done = client.upload(file, { signal: abort.signal, onProgress: (progress) => report(progress) });
      uploads.set(pending.id, { done, abort });
      for (let step: number | object = 0; typeof step === "number"; ) {
        const next: Promise<number | object> = Promise.race([
          done,
          new Promise<number>((resolve) => (report = resolve)),
        ]);
        yield { ...pending, status: { type: "running", reason: "uploading", progress: step } };
        step = await next;
      }
      yield { ...pending, status: { type: "requires-action", reason: "composer-send" } };
    },
    async send({ id, name, file }) {
      const { url } = await (uploads.get(id)?.done ?? Promise.reject()).catch(() => client.upload(file));
      uploads.delete(id);
      return attachmentOf(id, { url, name, type: file.type || "application/octet-stream" });
    },
    async remove({ id }) {
      uploads.get(id)?.abort.abort();
      uploads.delete(id);
    },
  };
}
