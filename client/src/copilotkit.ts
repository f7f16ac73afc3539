"use client";
import {
  type CopilotChatViewProps,
  type CopilotKitCoreFriendsAccess,
  useAgent,
  useCopilotKit,
  useSuggestions,
} from "@copilotkit/react-core/v2";
import { type DragEvent, useEffect, useMemo } from "react";
import { describeEnding, endingOf, modalityOf } from "./messages.js";
import { type ThreadOptions, type ThreadView, useThread } from "./react.js";
import type { Message, RunSettings, Tool } from "./types.js";

type CopilotKit = ReturnType<typeof useCopilotKit>["copilotkit"];
type Agent = ReturnType<typeof useAgent>["agent"];

/**
 * Gives the props of a `CopilotChatView`. Call it below a `CopilotKitProvider` whose `runtimeUrl` is the server's.
 *
 * The provider's tools, context, properties, shared state and suggestions all take part.
 */
export function useAgentChatView(options: ThreadOptions): { view: CopilotChatViewProps; thread: ThreadView } {
  const { copilotkit } = useCopilotKit();
  const { agent } = useAgent({ agentId: options.agent, updates: [] });
  const agentId = agent.agentId ?? "default";
  const chosen = agentId === "default" ? options.agent : agentId; // "default" also stands for no choice
  const thread = useThread({ ...options, agent: chosen }, () => settingsOf(copilotkit, agent));
  const { suggestions } = useSuggestions({ agentId });
  useMirror(agent, thread);

  const isAtRest = !thread.isLoading && !thread.isRunning && thread.questions.length === 0;
  const lastId = thread.messages.at(-1)?.id;
  // biome-ignore lint/correctness/useExhaustiveDependencies: suggestions are for one point of one thread
  useEffect(() => {
    if (isAtRest) copilotkit.reloadSuggestions(agentId);
    else copilotkit.clearSuggestions(agentId);
  }, [copilotkit, agentId, isAtRest, lastId]);

  const attachAll = (files: FileList | null) => Array.from(files ?? [], thread.attach);
  const view: CopilotChatViewProps = {
    messages: useMemo(() => thread.messages.map(withMark) as Agent["messages"], [thread.messages]),
    isRunning: thread.isRunning,
    isConnecting: thread.isLoading,
    hasExplicitThreadId: true,
    inputValue: thread.draft,
    onInputChange: thread.setDraft,
    onSubmitMessage: (text) => {
      // The view empties its box right after this call, though an upload may still hold the message up.
      queueMicrotask(() => {
        thread.setDraft(text);
        void thread.submit();
      });
    },
    onStop: thread.stop,
    suggestions,
    onSelectSuggestion: ({ message }) => thread.send(message),
    attachments: thread.attachments.map(({ id, name, type, url }) => ({
      id,
      type: modalityOf(type),
      filename: name,
      source: { type: "url", value: url ?? "", mimeType: type },
      status: url ? "ready" : "uploading",
    })),
    onRemoveAttachment: thread.detach,
    onAddFile: () => {
      const input = Object.assign(document.createElement("input"), { type: "file", multiple: true });
      input.onchange = () => attachAll(input.files);
      input.click();
    },
    onDragOver: (event: DragEvent) => event.preventDefault(),
    onDrop: (event: DragEvent) => {
      event.preventDefault();
      attachAll(event.dataTransfer.files);
    },
    onPaste: (event) => attachAll(event.clipboardData.files),
  };
  return { view, thread };
}

/** CopilotKit's messages have no status, so the mark of an unfinished answer is its last paragraph. */
function withMark(message: Message): Message {
  const ending = endingOf(message);
  if (!ending || message.role !== "assistant") return message;
  const plain = describeEnding(ending).replace(/[!-/:-@[-`{-~]/g, "\\$&");
  return { ...message, content: `${message.content ?? ""}\n\n*${plain}*` };
}

/** Keeps CopilotKit's agent like the thread, so that `useAgent` reads its messages and shares its state. */
function useMirror(agent: Agent, { id, subscribe, getSnapshot, setState }: ThreadView): void {
  useEffect(() => {
    let shown: Partial<ReturnType<typeof getSnapshot>> = {};
    let mirroredState: unknown;
    const mirror = () => {
      const [before, now] = [shown, getSnapshot()];
      shown = now;
      agent.isRunning = now.isRunning;
      if (now.messages !== before.messages) agent.setMessages(now.messages as Agent["messages"]);
      if (now.state === before.state || now.state === agent.state) return;
      mirroredState = undefined;
      agent.setState(now.state);
      mirroredState = agent.state;
    };
    agent.threadId = id;
    mirror();
    mirroredState = agent.state;
    const unsubscribe = subscribe(mirror);
    const subscription = agent.subscribe({
      onStateChanged: () => {
        if (mirroredState !== undefined && agent.state !== mirroredState) setState(agent.state);
      },
    });
    return () => {
      unsubscribe();
      subscription.unsubscribe();
    };
  }, [agent, id, subscribe, getSnapshot, setState]);
}

function settingsOf(copilotkit: CopilotKit, agent: Agent): RunSettings {
  const core = copilotkit as unknown as CopilotKitCoreFriendsAccess;
  const { agentId } = agent;
  return {
    props: core.getPropertiesForAgent(agentId),
    context: core.getContextForAgent(agentId),
    tools: core
      .buildFrontendTools(agentId)
      .map((tool) => ({ ...tool, execute: executor(copilotkit, agent, tool.name) })),
  };
}

/** Runs a tool's handler, and tells CopilotKit so. That is what gives a human-in-the-loop tool its `respond`. */
function executor(copilotkit: CopilotKit, agent: Agent, toolName: string): Tool["execute"] {
  const core = copilotkit as unknown as CopilotKitCoreFriendsAccess;
  return async (args, { id, signal }) => {
    const about = { copilotkit, agentId: agent.agentId ?? "default", toolCallId: id, toolName };
    const toolCall = { id, type: "function", function: { name: toolName, arguments: JSON.stringify(args) } } as const;
    await core.notifySubscribers((each) => each.onToolExecutionStart?.({ ...about, args }), "onToolExecutionStart:");
    try {
      return await copilotkit.getTool(about)?.handler?.(args, { toolCall, agent, signal });
    } finally {
      await core.notifySubscribers(
        (each) => each.onToolExecutionEnd?.({ ...about, result: "" }),
        "onToolExecutionEnd:",
      );
    }
  };
}
