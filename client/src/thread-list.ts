import type { AgentClient, ThreadQuery } from "./client.js";
import { type AgentError, asAgentError } from "./errors.js";
import { retried } from "./retry.js";
import { Store } from "./store.js";
import type { ThreadRecord } from "./types.js";

export interface ThreadListState {
  threads: ThreadRecord[];
  /** The words that the list is narrowed to. */
  query: string;
  hasMore: boolean;
  isLoading: boolean;
  error: AgentError | undefined;
}

export type ThreadFilter = Pick<ThreadQuery, "agent" | "archived">;

/** The caller's threads, newest first. Each action tells whether it worked, and never throws. */
export class ThreadList extends Store<ThreadListState> {
  #next: string | undefined;
  #loads = 0;
  #wanted = 1;

  constructor(
    private readonly client: AgentClient,
    private readonly filter: ThreadFilter = {},
  ) {
    super({ threads: [], query: "", hasMore: false, isLoading: true, error: undefined });
  }

  /** Loads the list and keeps it current, until the function that it returns is called. */
  readonly open = (): (() => void) => {
    void this.refresh();
    const unsubscribe = this.client.onThreadsChanged(this.refresh);
    globalThis.addEventListener?.("focus", this.refresh);
    return () => {
      unsubscribe();
      globalThis.removeEventListener?.("focus", this.refresh);
    };
  };

  /** Reads the list again, as far as it has been shown. */
  readonly refresh = (): Promise<boolean> => this.#load([], undefined);

  readonly loadMore = (): Promise<boolean> => {
    const { threads, isLoading, hasMore } = this.getSnapshot();
    this.#wanted = threads.length + 1;
    return isLoading || !hasMore ? this.refresh() : this.#load(threads, this.#next);
  };

  readonly search = (query: string): Promise<boolean> => {
    this.#wanted = 1;
    this.update({ query });
    return this.refresh();
  };

  readonly rename = (id: string, title: string): Promise<boolean> =>
    this.attempt(() => this.client.updateThread(id, { title }));

  readonly archive = (id: string, archived = true): Promise<boolean> =>
    this.attempt(() => this.client.updateThread(id, { archived }));

  /** Stops the thread's run, if one is live, and deletes the thread. */
  readonly remove = (id: string): Promise<boolean> => this.attempt(() => this.client.deleteThread(id));

  async #load(threads: ThreadRecord[], after: string | undefined): Promise<boolean> {
    const load = ++this.#loads;
    const query = { ...this.filter, q: this.getSnapshot().query };
    this.update({ isLoading: true });
    try {
      do {
        const page = await retried(() => this.client.threads({ ...query, after }));
        if (load !== this.#loads) return false; // a later load has taken its place
        threads = [...threads, ...page.threads];
        after = page.next ?? undefined;
      } while (after && threads.length < this.#wanted);
      this.#next = after;
      this.update({ threads, hasMore: after !== undefined, isLoading: false, error: undefined });
      return true;
    } catch (thrown) {
      if (load === this.#loads) this.update({ isLoading: false, error: asAgentError(thrown) });
      return false;
    }
  }
}
