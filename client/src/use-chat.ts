"use client";
import { EventType } from "@ag-ui/client";
import { Chat, type UseChatHelpers, useChat } from "@ai-sdk/react";
import type { ChatInit, ChatTransport, UIMessageChunk } from "ai";
import { useEffect, useMemo } from "react";
import { contentOf } from "./messages.js";
import { type ThreadOptions, type ThreadView, useLatest, useThread } from "./react.js";
import type { SendOptions, Thread, ThreadState } from "./thread.js";
import { type AgentUIMessage, toUIMessages } from "./ui-messages.js";

export type { AgentUIMessage, ReplyMetadata } from "./ui-messages.js";

type Source = Pick<Thread, keyof Thread>;
type Callbacks = Pick<ChatInit<AgentUIMessage>, "onData" | "onError" | "onFinish">;

/**
 * Carries `sendMessage` and `regenerate` to a thread. A request's `body` may have `onBusy`, and the rest of it
 * reaches the agent as `run.props`.
 *
 * The streams that it gives are empty and only last as long as the run. The SDK's stream can only add to one
 * reply, while a thread also changes by another tab, a resumed connection or a revised message.
 */
class ThreadTransport implements ChatTransport<AgentUIMessage> {
  constructor(private readonly thread: Source) {}

  async sendMessages(request: Parameters<ChatTransport<AgentUIMessage>["sendMessages"]>[0]) {
    const { thread } = this;
    const { onBusy, ...props } = (request.body ?? {}) as Pick<SendOptions, "onBusy">;
    const last = request.messages.at(-1);
    const parts = last?.parts ?? [];
    const content = contentOf(
      parts.flatMap((part) => (part.type === "text" ? [part.text] : [])).join("\n"),
      parts.flatMap((part) =>
        part.type === "file" ? [{ url: part.url, type: part.mediaType, name: part.filename }] : [],
      ),
    );
    if (request.trigger === "regenerate-message") await thread.regenerate(last?.id, { props });
    else if (last?.role !== "user") await thread.regenerate(Object.keys(last?.metadata?.turns ?? {}).at(-1), { props });
    else if (request.messageId) await thread.edit(request.messageId, content, { props });
    else await thread.send(content, { ...(onBusy && { onBusy }), props, id: last.id });
    return new ReadableStream<UIMessageChunk>({
      start(stream) {
        const closeIfIdle = () => {
          if (thread.getSnapshot().isRunning) return;
          unsubscribe();
          stream.close();
        };
        const unsubscribe = thread.subscribe(closeIfIdle);
        closeIfIdle();
      },
    });
  }

  async reconnectToStream() {
    return null; // the thread resumes by itself
  }
}

/** A `Chat` for `useChat({ chat })` whose messages, status and error are those of a thread. */
export class ThreadChat extends Chat<AgentUIMessage> {
  readonly #thread: Source;

  constructor(thread: Source) {
    super({ id: thread.id, transport: new ThreadTransport(thread) });
    this.#thread = thread;
    this.clearError = thread.clearError;
    this.stop = async () => void (await thread.stop());
    this.addToolApprovalResponse = ({ id, approved, reason }) => void thread.answer(id, { approved, reason });
    this.addToolOutput = this.addToolResult = ({ toolCallId, output, errorText }) =>
      void thread.addToolResult(toolCallId, output, errorText);
  }

  /** Shows the thread, until the function that it returns is called. */
  follow(callbacks: () => Callbacks = () => ({})): () => void {
    let shown: Partial<ThreadState> = {};
    const show = () => {
      const [before, now] = [shown, this.#thread.getSnapshot()];
      shown = now;
      if (now.messages !== before.messages) this.messages = toUIMessages(now);
      this.setStatus();
      if (now.error && now.error !== before.error) callbacks().onError?.(now.error);
    };
    let hasRun = false;
    const unsubscribes = [
      this.#thread.subscribe(() => {
        show();
        hasRun ||= this.#thread.getSnapshot().isRunning;
      }),
      this.#thread.onEvent((event) => {
        const { messages, lastMessage: message } = this;
        if (event.type === EventType.CUSTOM) callbacks().onData?.({ type: `data-${event.name}`, data: event.value });
        if ((event.type !== EventType.RUN_FINISHED && event.type !== EventType.RUN_ERROR) || !hasRun || !message)
          return;
        hasRun = this.#thread.getSnapshot().isRunning;
        const isError = event.type === EventType.RUN_ERROR;
        const isAbort = !isError && event.outcome?.type === "cancelled";
        callbacks().onFinish?.({ message, messages, isError, isAbort, isDisconnect: false });
      }),
    ];
    show();
    return () => {
      for (const unsubscribe of unsubscribes) unsubscribe();
    };
  }

  /** Takes the thread's status, whatever the SDK concludes from one request. */
  protected override setStatus(): void {
    const { isRunning, error, messages } = this.#thread.getSnapshot();
    const running = messages.at(-1)?.role === "user" ? "submitted" : "streaming";
    const status = isRunning ? running : error ? "error" : "ready";
    if (this.status !== status) this.state.status = status;
    if (this.error !== error) this.state.error = error;
  }
}

export interface ChatOptions extends ThreadOptions, Callbacks {
  /** The least time between two renders, in ms. */
  throttle?: number;
}

/** Is `useChat` on a stored thread. `thread` has what `useChat` has no place for, such as the draft. */
export function useAgentChat(options: ChatOptions): UseChatHelpers<AgentUIMessage> & { thread: ThreadView } {
  const thread = useThread(options);
  const latest = useLatest(options);
  // biome-ignore lint/correctness/useExhaustiveDependencies: a view is new with each state, but its actions are not
  const chat = useMemo(() => new ThreadChat(thread), [thread.subscribe]);
  useEffect(() => chat.follow(() => latest.current), [chat, latest]);
  const helpers = useChat({ chat, experimental_throttle: options.throttle });

  // A reply has the id of its first turn, and its rating belongs to its last, which is the answer.
  const replies = new Map(
    helpers.messages.map(({ id, metadata }) => [id, Object.keys(metadata?.turns ?? {}).at(-1) ?? id]),
  );
  const ratings = Array.from(replies).flatMap(([id, turn]) =>
    thread.ratings[turn] ? [[id, thread.ratings[turn]]] : [],
  );
  const rate: Thread["rate"] = (id, ...rating) => thread.rate(replies.get(id) ?? id, ...rating);
  return { ...helpers, thread: { ...thread, rate, ratings: Object.fromEntries(ratings) } };
}
