/** A thread as the AI SDK's messages, in which all that answers a user's message is one, with a step for each turn. */
import type { AssistantMessage } from "@ag-ui/client";
import type { UIMessage } from "ai";
import { parseJson } from "./errors.js";
import { type Call, callsOf, endingOf, type FileLink, filesOf, isFailure, textOf } from "./messages.js";
import type { ThreadState } from "./thread.js";
import type { Ending, Message, Question } from "./types.js";

/** `outcome` and `error` are there if the answer was stopped or failed. */
export interface ReplyMetadata extends Partial<Ending> {
  /** Each turn's model, usage and finish reason, by the turn's id. */
  turns?: Record<string, unknown>;
}

export type AgentUIMessage = UIMessage<ReplyMetadata>;
type Part = AgentUIMessage["parts"][number];
type Shown = Pick<ThreadState, "messages" | "questions" | "isRunning">;

export function toUIMessages(thread: Shown): AgentUIMessage[] {
  const calls = new Map(callsOf(thread.messages).map((call) => [call.id, call]));
  const converted: AgentUIMessage[] = [];
  let turnId: string | undefined;
  for (const message of thread.messages) {
    if (message.role === "tool" && typeof message.content === "string") continue; // its call shows it
    if (message.subagentRunId) continue;
    if (message.role === "user" || message.role === "system" || message.role === "developer") {
      const text = textOf(message.content);
      const parts = [...filesOf(message.content).map(filePart), ...(text ? [{ type: "text", text } as const] : [])];
      converted.push({ id: message.id, role: message.role === "user" ? "user" : "system", parts });
      continue;
    }
    // Reasoning precedes its turn, and its id holds the turn's.
    const id = message.id.replace(/-reasoning-\d+$/, "");
    let reply = converted.at(-1);
    if (reply?.role !== "assistant") {
      reply = { id, role: "assistant", parts: [], metadata: {} };
      converted.push(reply);
    }
    if ((message.role === "assistant" || message.role === "reasoning") && id !== turnId) {
      reply.parts.push({ type: "step-start" });
      turnId = id;
    }
    const state = thread.isRunning && message === thread.messages.at(-1) ? "streaming" : "done";
    reply.parts.push(...partsOf(message, state));
    if (message.role !== "assistant") continue;
    const own = (message.toolCalls ?? []).flatMap((call) => calls.get(call.id) ?? []);
    reply.parts.push(...own.map((call) => callPart(call, thread.questions)), ...sourceParts(message));
    reply.metadata = { ...endingOf(message), turns: { ...reply.metadata?.turns, [id]: message.metadata } };
  }
  return converted;
}

function partsOf(message: Message, state: "streaming" | "done"): Part[] {
  switch (message.role) {
    case "assistant":
      return message.content ? [{ type: "text", text: message.content, state }] : [];
    case "reasoning":
      return [{ type: "reasoning", text: message.content, state }];
    case "activity": {
      const { id, activityType, content } = message;
      if (activityType === "data") return [{ type: `data-${content.name ?? "data"}`, id, data: content.data }];
      if (activityType !== "file") return [{ type: `data-${activityType}`, id, data: content }];
      return content.url ? [filePart({ url: content.url, type: content.media_type, name: content.name })] : [];
    }
    default:
      return filesOf(message.content).map(filePart);
  }
}

function filePart({ url, type, name }: FileLink): Part {
  return { type: "file", url, mediaType: type, filename: name };
}

function sourceParts({ metadata }: AssistantMessage): Part[] {
  const citations = (metadata?.citations ?? []) as { url?: string; title?: string }[];
  const titles = new Map(citations.flatMap(({ url, title }) => (url ? [[url, title]] : [])));
  return Array.from(titles, ([url, title]) => ({ type: "source-url", sourceId: url, url, title }));
}

function callPart({ id, name, args, result }: Call, questions: Question[]): Part {
  const call = { type: `tool-${name}`, toolCallId: id, input: args } as const;
  if (result) {
    const text = textOf(result.content);
    if (isFailure(result)) return { ...call, state: "output-error", errorText: text };
    return { ...call, state: "output-available", output: parseJson(text) ?? text };
  }
  const asked = questions.find(({ toolCallId }) => toolCallId === id);
  if (asked) return { ...call, state: "approval-requested", approval: { id: asked.id, requestReason: asked.message } };
  return args ? { ...call, state: "input-available" } : { ...call, state: "input-streaming" };
}
