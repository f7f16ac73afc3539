import { AgentError, errorOfResponse, networkError, parseJson } from "./errors.js";
import type { Question, ThreadRecord } from "./types.js";

type HeaderValues = Record<string, string>;
type Query = Record<string, string | number | boolean | undefined>;

export interface ClientOptions {
  /** Where the server is mounted, such as `https://example.com/agent`. */
  url: string;
  /** Is called for every request. After a 401 it is called once more, with `refresh`. */
  headers?: (request: { refresh: boolean }) => HeaderValues | Promise<HeaderValues>;
  credentials?: RequestCredentials;
}

export interface RequestOptions {
  query?: Query;
  body?: unknown;
  signal?: AbortSignal;
}

export interface ThreadQuery {
  /** Words to search for. */
  q?: string;
  agent?: string;
  archived?: boolean | "any";
  limit?: number;
  after?: string;
}

export function threadPath(threadId: string, ...rest: string[]): string {
  return `/ag-ui/threads/${[threadId, ...rest].map(encodeURIComponent).join("/")}`;
}

/** One server and its caller's credentials. Every method throws an `AgentError`. */
export class AgentClient {
  readonly url: string;
  readonly #options: ClientOptions;
  readonly #listeners = new Set<() => void>();

  constructor(options: ClientOptions) {
    this.url = options.url.replace(/\/+$/, "");
    this.#options = options;
  }

  /** Gives the headers for a request that a kit makes by itself. */
  readonly headers = (): Promise<HeaderValues> => this.#headers(false);

  request(method: string, path: string, { query, body, signal }: RequestOptions = {}): Promise<Response> {
    return this.#authorized(async (headers) => {
      const response = await fetch(this.#address(path, query), {
        method,
        headers: body === undefined ? headers : { ...headers, "content-type": "application/json" },
        body: JSON.stringify(body),
        credentials: this.#options.credentials,
        // A browser would hold a request back while its cache waits for another tab's stream from that URL.
        cache: "no-store",
        signal,
      }).catch((cause) => Promise.reject(networkError(cause)));
      if (response.ok) return response;
      const text = await response.text().catch(() => "");
      throw errorOfResponse(response.status, text, response.headers.get("retry-after"));
    });
  }

  async json<T>(method: string, path: string, options?: RequestOptions): Promise<T> {
    const response = await this.request(method, path, options);
    return response.json().catch((cause) => Promise.reject(networkError(cause)));
  }

  /** Lists threads, newest first. Pass `next` as `after` for the following page. */
  threads(query: ThreadQuery = {}): Promise<{ threads: ThreadRecord[]; next: string | null }> {
    return this.json("GET", "/ag-ui/threads", { query: { ...query, q: query.q?.trim() || undefined } });
  }

  async updateThread(id: string, changes: Partial<Pick<ThreadRecord, "title" | "archived" | "metadata">>) {
    await this.request("PATCH", threadPath(id), { body: changes });
    this.threadsChanged();
  }

  /** Stops the thread's run, if one is live, and deletes the thread. */
  async deleteThread(id: string): Promise<void> {
    await this.request("DELETE", threadPath(id), { query: { stop: true } }).catch((error: AgentError) => {
      if (error.code !== "not_found") throw error;
    });
    this.threadsChanged();
  }

  /** Lists the names of the server's agents. */
  async agents(): Promise<string[]> {
    return Object.keys((await this.json<{ agents: object }>("GET", "/copilotkit/info")).agents);
  }

  /** Lists the open questions of all threads that the caller may answer. */
  questions(
    query: { limit?: number; after?: string } = {},
  ): Promise<{ interrupts: (Question & { threadId: string; owner: string | null })[]; next: string | null }> {
    return this.json("GET", "/ag-ui/interrupts", { query });
  }

  /** Answers one of those. The run goes on in the background. */
  async answer(question: { id: string; threadId: string; owner?: string | null }, payload: unknown) {
    const path = threadPath(question.threadId, "interrupts", question.id, "answer");
    await this.request("POST", path, { body: { payload }, query: { owner: question.owner ?? undefined } });
  }

  /** Stores a file, and gives the URL by which a message names it. Progress goes from 0 to 1. */
  upload(
    file: File,
    { onProgress, signal }: { onProgress?: (progress: number) => void; signal?: AbortSignal } = {},
  ): Promise<{ id: string; url: string }> {
    return this.#authorized(
      (headers) =>
        new Promise((resolve, reject) => {
          const request = new XMLHttpRequest(); // `fetch` tells nothing of an upload's progress
          request.open("POST", this.#address("/files", { name: file.name }));
          request.withCredentials = this.#options.credentials === "include";
          request.setRequestHeader("content-type", file.type || "application/octet-stream");
          for (const [name, value] of Object.entries(headers)) request.setRequestHeader(name, value);
          request.upload.onprogress = ({ loaded, total }) => onProgress?.(total ? loaded / total : 0);
          request.onerror = request.onabort = () => reject(networkError());
          request.onload = () => {
            const stored = parseJson(request.responseText) as { id: string; url: string } | undefined;
            if (request.status < 300 && stored) resolve(stored);
            else reject(errorOfResponse(request.status, request.responseText, null));
          };
          signal?.addEventListener("abort", () => request.abort());
          request.send(file);
          if (signal?.aborted) request.abort();
        }),
    );
  }

  /** Calls the listener whenever this page knows that a list of threads is out of date. */
  onThreadsChanged(listener: () => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  threadsChanged(): void {
    for (const listener of this.#listeners) listener();
  }

  async #authorized<T>(send: (headers: HeaderValues) => Promise<T>): Promise<T> {
    try {
      return await send(await this.#headers(false));
    } catch (error) {
      if (!(this.#options.headers && error instanceof AgentError && error.details.status === 401)) throw error;
      return send(await this.#headers(true));
    }
  }

  async #headers(refresh: boolean): Promise<HeaderValues> {
    try {
      return (await this.#options.headers?.({ refresh })) ?? {};
    } catch (cause) {
      throw new AgentError("auth", "no_credentials", "You could not be signed in.", { cause });
    }
  }

  #address(path: string, query: Query = {}): string {
    const given = Object.entries(query).flatMap(([name, value]) => (value === undefined ? [] : [[name, `${value}`]]));
    return this.url + path + (given.length ? `?${new URLSearchParams(given)}` : "");
  }
}
