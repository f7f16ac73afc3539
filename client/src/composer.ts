import { randomUUID } from "@ag-ui/client";
import type { AgentClient } from "./client.js";
import type { AgentError } from "./errors.js";
import { contentOf, type FileLink, filesOf, textOf } from "./messages.js";
import { Store } from "./store.js";
import type { Content } from "./types.js";

/** A file in the message box. It has its `url` once it is uploaded. */
export interface Attachment extends Omit<FileLink, "url"> {
  id: string;
  url?: string;
  /** From 0 to 1. */
  progress: number;
}

export interface ComposerState {
  /** The text of the message box. That of a message which could not be sent comes back here. */
  draft: string;
  attachments: Attachment[];
  error: AgentError | undefined;
}

/** A thread's message box. Its text outlives a reload until the server has taken it. */
export class Composer<State extends ComposerState> extends Store<State> {
  readonly #client: AgentClient;
  readonly #key: string;
  readonly #uploads = new Map<string, { abort: AbortController; done: Promise<boolean> }>();
  readonly #inFlight = new Set<{ text: string }>();

  constructor(client: AgentClient, key: string, state: State) {
    super(state);
    this.#client = client;
    this.#key = key;
  }

  readonly setDraft = (draft: string): void => {
    this.#change({ draft });
    this.#save();
  };

  /** Uploads a file, which goes with the next `submit`. */
  readonly attach = (file: File): Promise<boolean> => {
    const id = randomUUID();
    const abort = new AbortController();
    const note = (changes: Partial<Attachment>) =>
      this.#setAttachments((all) => all.map((each) => (each.id === id ? { ...each, ...changes } : each)));
    const type = file.type || "application/octet-stream";
    this.#setAttachments((all) => [...all, { id, name: file.name, type, progress: 0 }]);
    const done = this.attempt(async () => {
      try {
        const onProgress = (progress: number) => note({ progress });
        note({ url: (await this.#client.upload(file, { onProgress, signal: abort.signal })).url, progress: 1 });
      } catch (error) {
        if (abort.signal.aborted) return;
        this.detach(id);
        throw error;
      } finally {
        this.#uploads.delete(id);
      }
    });
    this.#uploads.set(id, { abort, done });
    return done;
  };

  readonly detach = (id: string): void => {
    this.#uploads.get(id)?.abort.abort();
    this.#setAttachments((all) => all.filter((each) => each.id !== id));
  };

  /** Empties the box and gives what it held, once its uploads are done. If one fails, the box keeps the rest. */
  protected async take(): Promise<Content | undefined> {
    while (this.#uploads.size) {
      const uploaded = await Promise.all(Array.from(this.#uploads.values(), ({ done }) => done));
      if (uploaded.includes(false)) return;
    }
    const { draft, attachments } = this.getSnapshot();
    const files = attachments.flatMap(({ url, ...file }) => (url ? [{ ...file, url }] : []));
    if (!draft.trim() && files.length === 0) return;
    this.#change({ draft: "", attachments: [] });
    return contentOf(draft.trim(), files);
  }

  /** Keeps what a user wrote while it is being sent, and puts it back in the box if that fails. */
  protected async guarding(content: Content, send: () => Promise<boolean>): Promise<boolean> {
    const message = { text: textOf(content) };
    this.#inFlight.add(message);
    this.#save();
    const isSent = await send();
    this.#inFlight.delete(message);
    if (!isSent) {
      const files = filesOf(content).map((file) => ({ ...file, id: randomUUID(), progress: 1 }));
      const { draft, attachments } = this.getSnapshot();
      this.#change({ draft: joined([message.text, draft]), attachments: [...files, ...attachments] });
    }
    this.#save();
    return isSent;
  }

  /** Brings back the text from before a reload. */
  protected loadDraft(): void {
    const draft = withStorage((storage) => storage.getItem(this.#key));
    if (draft && !this.getSnapshot().draft && !this.#inFlight.size) this.#change({ draft });
  }

  #save(): void {
    const text = joined([...Array.from(this.#inFlight, ({ text }) => text), this.getSnapshot().draft]);
    withStorage((storage) => (text ? storage.setItem(this.#key, text) : storage.removeItem(this.#key)));
  }

  #setAttachments(change: (attachments: Attachment[]) => Attachment[]): void {
    this.#change({ attachments: change(this.getSnapshot().attachments) });
  }

  #change(changes: Partial<ComposerState>): void {
    this.update(changes as Partial<State>);
  }
}

function joined(texts: string[]): string {
  return texts.filter(Boolean).join("\n");
}

function withStorage<T>(use: (storage: Storage) => T): T | undefined {
  try {
    return use(sessionStorage);
  } catch {
    return undefined; // it is full or forbidden, so the draft lasts only as long as the page
  }
}
