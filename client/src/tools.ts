import { randomUUID, type ToolMessage } from "@ag-ui/client";
import type { Call } from "./messages.js";
import { backOff, pause } from "./retry.js";
import type { Tool } from "./types.js";

/** How long a page leaves a call to the one that started the run, which may be in another browser. */
const COURTESY_MS = 3000;

export interface ToolHost {
  /** Names the thread among all that this browser has open. */
  key: string;
  tools(): Tool[];
  /** Asks the server which calls still wait. */
  pendingIds(): Promise<string[]>;
  /** Sends results. It is called again for as long as it gives false. */
  deliver(results: ToolMessage[]): Promise<boolean>;
}

export function resultMessage(toolCallId: string, output: unknown, error?: string): ToolMessage {
  const content = error ?? (typeof output === "string" ? output : (JSON.stringify(output) ?? ""));
  return { id: randomUUID(), role: "tool", toolCallId, content, error };
}

/**
 * Runs the page's tools, each call in one tab.
 *
 * Every tab that sees a waiting call asks for the thread's Web Lock. Its holder asks the server whether the call
 * still waits, runs it, and keeps the lock until the server has the result. The browser frees the lock of a tab
 * that closes, so the next one takes over.
 */
export class ToolRunner {
  readonly #working = new Map<string, AbortController>();
  readonly #finished = new Set<string>();

  constructor(private readonly host: ToolHost) {}

  /** Takes up those of the waiting calls that are new, and gives up any that no longer waits. */
  offer(waiting: Call[], isOwnRun: boolean): void {
    for (const [id, work] of this.#working) {
      if (waiting.some((call) => call.id === id)) continue;
      work.abort();
      this.#working.delete(id);
    }
    const calls = waiting.filter(
      (call) => this.#toolOf(call)?.execute && !this.#working.has(call.id) && !this.#finished.has(call.id),
    );
    if (calls.length === 0) return;
    const work = new AbortController();
    for (const { id } of calls) this.#working.set(id, work);
    void this.#work(calls, isOwnRun, work.signal);
  }

  #toolOf(call: Call): Tool | undefined {
    return this.host.tools().find(({ name }) => name === call.name);
  }

  async #work(calls: Call[], isOwnRun: boolean, signal: AbortSignal): Promise<void> {
    if (!isOwnRun) await pause(COURTESY_MS, signal);
    const run = () => this.#run(calls, signal);
    const locks = globalThis.navigator?.locks; // which only a secure context has
    await (locks ? locks.request(this.host.key, { signal }, run) : run()).catch((error) => {
      if (!signal.aborted) throw error;
    });
  }

  async #run(calls: Call[], signal: AbortSignal): Promise<void> {
    const pending = (await until(() => this.host.pendingIds(), signal)) || [];
    const results: ToolMessage[] = [];
    for (const call of calls.filter(({ id }) => pending.includes(id))) {
      if (signal.aborted) return;
      results.push(await this.#execute(call, signal));
    }
    if (results.length === 0 || signal.aborted) return;
    for (const { toolCallId } of results) this.#finished.add(toolCallId);
    await until(() => this.host.deliver(results), signal);
  }

  async #execute(call: Call, signal: AbortSignal): Promise<ToolMessage> {
    try {
      return resultMessage(call.id, await this.#toolOf(call)?.execute?.(call.args ?? {}, { id: call.id, signal }));
    } catch (error) {
      return resultMessage(call.id, undefined, (error instanceof Error && error.message) || "The tool failed.");
    }
  }
}

/** Repeats an action until it neither throws nor gives false. */
async function until<T>(action: () => Promise<T>, signal: AbortSignal): Promise<T | false> {
  for (let failures = 0; !signal.aborted; failures++) {
    const result = await action().catch(() => false as const);
    if (result !== false) return result;
    await backOff(failures, signal);
  }
  return false;
}
