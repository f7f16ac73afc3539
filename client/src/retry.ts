import { type AgentError, asAgentError } from "./errors.js";

const FIRST_MS = 250;
const LONGEST_MS = 5000;
const RETRIES = 4;

/** Waits, but no longer than until the signal aborts or the browser is online again. */
export function pause(ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const end = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", end);
      globalThis.removeEventListener?.("online", end);
      resolve();
    };
    const timer = setTimeout(end, signal?.aborted ? 0 : ms);
    signal?.addEventListener("abort", end);
    globalThis.addEventListener?.("online", end);
  });
}

/** Waits longer after each failure. The jitter keeps the pages that a deploy cut off from returning at once. */
export function backOff(failures: number, signal?: AbortSignal, error?: AgentError): Promise<void> {
  const ms = Math.min(FIRST_MS * 2 ** failures, LONGEST_MS) * (0.5 + Math.random() / 2);
  return pause(Math.max(ms, error?.details.retryAfterMs ?? 0), signal);
}

/** Repeats a request through a brief outage, such as a deploy. It must be safe to repeat. */
export async function retried<T>(request: () => Promise<T>): Promise<T> {
  for (let failures = 0; ; failures++) {
    try {
      return await request();
    } catch (thrown) {
      const error = asAgentError(thrown);
      if (!error.isRetryable || failures === RETRIES || globalThis.navigator?.onLine === false) throw error;
      await backOff(failures, undefined, error);
    }
  }
}
