/** What went wrong, broadly. `AgentError.code` has the server's own, finer word. */
export type ErrorKind = "network" | "auth" | "not_found" | "conflict" | "refused" | "server" | "run";

/** Every failure of this package. Its `message` is a sentence for the user. */
export class AgentError extends Error {
  override readonly name = "AgentError";

  constructor(
    readonly kind: ErrorKind,
    readonly code: string,
    message: string,
    readonly details: { status?: number; retryAfterMs?: number; cause?: unknown } = {},
  ) {
    super(message, { cause: details.cause });
  }

  /** Whether the same request may succeed a moment later. */
  get isRetryable(): boolean {
    return this.kind === "network" || this.kind === "server";
  }
}

const KINDS: Record<number, ErrorKind> = { 401: "auth", 403: "auth", 404: "not_found", 409: "conflict" };

/** Reads a refusal. A proxy's has no JSON, and its page is not for the user. */
export function errorOfResponse(status: number, body: string, retryAfter: string | null): AgentError {
  const given = parseJson(body) as { error?: { code?: string; message?: string } } | undefined;
  return new AgentError(
    KINDS[status] ?? (status >= 500 ? "server" : "refused"),
    given?.error?.code ?? `http_${status}`,
    given?.error?.message ?? `The server could not take the request (status ${status}).`,
    { status, retryAfterMs: Number(retryAfter) * 1000 || 0 },
  );
}

export function networkError(cause?: unknown): AgentError {
  return new AgentError("network", "network", "The server cannot be reached.", { cause });
}

/** Types what was thrown on the way to or from the server. */
export function asAgentError(thrown: unknown): AgentError {
  return thrown instanceof AgentError ? thrown : networkError(thrown);
}

export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
