import type { Interrupt, Message, RunAgentInput, UserMessage } from "@ag-ui/client";

/** What a user says: text, or a list of text and files. */
export type Content = UserMessage["content"];

/** An approval or another question that waits for its answer. */
export type Question = Interrupt;

/** How a run ended that did not finish its answer. */
export interface Ending {
  outcome: "cancelled" | "failed";
  error?: { code: string; message: string };
}

/** A message that the server holds until the thread is free. */
export interface WaitingMessage extends UserMessage {
  metadata: { waiting: { runId: string; steers: boolean } };
}

/** What the server says of a thread, apart from its messages. */
export interface ThreadStatus {
  running: boolean;
  interrupts: Question[];
  pendingToolCallIds: string[];
  /** By the id of the message after which the run ended. */
  endings: Record<string, Ending>;
  waiting: WaitingMessage[];
}

export interface ThreadRecord {
  threadId: string;
  title: string | null;
  agent: string;
  owner: string | null;
  status: "running" | "completed" | "input_required" | "cancelled" | "failed";
  archived: boolean;
  metadata: Record<string, unknown>;
  createdAt: string;
  updatedAt: string;
  /** Where a search found its words. A match in the title alone has no message. */
  match?: { messageId: string | null; excerpt: string };
}

export interface Branch {
  branchId: string;
  current: boolean;
  title: string | null;
  status: ThreadRecord["status"];
  messages: number;
  lastMessageId: string | null;
  updatedAt: string;
}

export interface Tool {
  name: string;
  description: string;
  /** A JSON Schema. */
  parameters?: object;
  /** Runs a call, in one tab. Without it, a call waits for `addToolResult`. */
  execute?(args: Record<string, unknown>, call: { id: string; signal: AbortSignal }): unknown;
}

/** What the page gives each run. It is asked for anew each time. */
export interface RunSettings {
  tools?: Tool[];
  context?: RunAgentInput["context"];
  /** The agent finds these as `run.props`. */
  props?: Record<string, unknown>;
  /** The agent that begins a new thread. A thread then stays with it. */
  agent?: string;
  /** What a message does while a run is live. The default is the server's. */
  onBusy?: "interrupt" | "queue" | "steer" | "reject";
}

export type { Message };
