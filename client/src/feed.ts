import type { AGUIEvent } from "@ag-ui/client";
import { type AgentClient, threadPath } from "./client.js";
import { type AgentError, asAgentError, networkError } from "./errors.js";
import { backOff } from "./retry.js";
import { batches } from "./sse.js";

/** A brief outage, such as a deploy, is not worth an error on the page. */
const QUIET_FAILURES = 5;

export interface FeedListener {
  onEvents(events: AGUIEvent[]): Promise<void>;
  /** The server has no such thread: it is new, or was deleted. */
  onMissing(): void;
  /** The connection has a lasting fault, or with `undefined` works again. */
  onConnection(error: AgentError | undefined): void;
}

/** A thread's events, each exactly once, over as many connections as that takes. */
export class Feed {
  #cursor: string | undefined;
  #reading: AbortController | undefined;

  constructor(
    private readonly client: AgentClient,
    private readonly threadId: string,
    private readonly listener: FeedListener,
  ) {}

  /** Follows the thread, unless it does already. The response to this page's own run is read first. */
  start(run?: Response): void {
    if (run) this.stop();
    if (this.#reading) return;
    this.#reading = new AbortController();
    void this.#follow(this.#reading.signal, run);
  }

  stop(): void {
    this.#reading?.abort();
    this.#reading = undefined;
  }

  /** Begins again with a snapshot. */
  restart(): void {
    this.stop();
    this.#cursor = undefined;
    this.start();
  }

  async #follow(signal: AbortSignal, run?: Response): Promise<void> {
    if (run?.body) {
      const body = run.body.pipeThrough(new TransformStream(), { signal });
      await this.#read(new Response(body), signal).catch(() => {}); // the loop resumes it
    }
    for (let failures = 0; !signal.aborted; failures++) {
      const cursor = this.#cursor;
      let error = networkError(); // this stream never ends by itself
      try {
        const query = { wait: true, after: cursor };
        const response = await this.client.request("GET", threadPath(this.threadId, "events"), { query, signal });
        this.listener.onConnection(undefined);
        await this.#read(response, signal, () => (failures = 0));
      } catch (thrown) {
        error = asAgentError(thrown);
      }
      if (signal.aborted) return;
      this.#failed(error, failures, cursor !== undefined);
      await backOff(failures, signal, error);
    }
  }

  #failed(error: AgentError, failures: number, hadCursor: boolean): void {
    if (hadCursor && (error.code === "not_found" || error.code === "invalid_request")) {
      this.#cursor = undefined;
    } else if (error.code === "not_found") {
      this.listener.onConnection(undefined);
      this.listener.onMissing();
    } else if (!error.isRetryable || failures >= QUIET_FAILURES) {
      this.listener.onConnection(error);
    }
  }

  async #read(response: Response, signal: AbortSignal, onLife?: () => void): Promise<void> {
    for await (const { events, cursor } of batches(response, this.#cursor, onLife)) {
      if (signal.aborted) return;
      this.#cursor = cursor;
      await this.listener.onEvents(events);
    }
  }
}
