/**
 * One thread, as every kit shows it.
 *
 * The server is the truth. Messages come only from the feed of its events, and all else that is open (questions,
 * calls, waiting messages, unfinished answers) from its status, which is read whenever a run starts or ends.
 * A user's action is only a request. So no failure can leave the page believing something that the server denies.
 */
import { type AGUIEvent, EventType, type ResumeEntry, randomUUID } from "@ag-ui/client";
import { type AgentClient, threadPath } from "./client.js";
import { Composer, type ComposerState } from "./composer.js";
import { AgentError } from "./errors.js";
import { Feed } from "./feed.js";
import { callsOf, firstExpiry, withEndings } from "./messages.js";
import { backOff, retried } from "./retry.js";
import { resultMessage, ToolRunner } from "./tools.js";
import { Transcript } from "./transcript.js";
import type { Branch, Content, Message, Question, RunSettings, ThreadStatus, WaitingMessage } from "./types.js";

const NOTHING_OPEN: ThreadStatus = { running: false, interrupts: [], pendingToolCallIds: [], endings: {}, waiting: [] };
/** Files' URLs are renewed this long before they expire, and however wrong the clock is, no more often. */
const RENEWAL_MS = 30_000;

export interface ThreadState extends ComposerState {
  /** The conversation. `endingOf` tells whether an answer was stopped or failed. */
  messages: Message[];
  /** The state that the page shares with the agent. */
  state: unknown;
  isLoading: boolean;
  isRunning: boolean;
  questions: Question[];
  waiting: WaitingMessage[];
  ratings: Record<string, 1 | -1>;
}

export interface SendOptions extends Pick<RunSettings, "onBusy" | "props"> {
  /** The new message's id. */
  id?: string;
}

interface RunRequest extends SendOptions {
  added?: Message[];
  resume?: ResumeEntry[];
  /** The message that the run goes back to. `null` is the thread's start. */
  parentId?: string | null;
}

/** Each action tells whether it worked, and never throws. A failure is in the snapshot's `error`. */
export class Thread extends Composer<ThreadState> {
  readonly #feed: Feed;
  readonly #tools: ToolRunner;
  readonly #eventListeners = new Set<(event: AGUIEvent) => void>();
  readonly #answered = new Set<string>();
  readonly #ownRunIds = new Set<string>();
  #transcript = new Transcript();
  #status = NOTHING_OPEN;
  /** The user's messages that the server has not shown yet. */
  #sending: Message[] = [];
  #runId = "";
  #isLive = false;
  #isOpen = false;
  #requests: Promise<unknown> = Promise.resolve();
  #statusRequest: AbortController | undefined;
  #connectionError: AgentError | undefined;
  #renewal: ReturnType<typeof setTimeout> | undefined;

  constructor(
    readonly client: AgentClient,
    readonly id: string,
    private readonly settings: () => RunSettings = () => ({}),
  ) {
    const key = `agent-events:${client.url}:${id}`;
    const lists = { messages: [], questions: [], waiting: [], attachments: [] };
    super(client, key, {
      ...lists,
      state: {},
      ratings: {},
      draft: "",
      isLoading: true,
      isRunning: false,
      error: undefined,
    });
    this.#feed = new Feed(client, id, {
      onEvents: (events) => this.#take(events),
      onMissing: () => this.#forget(),
      onConnection: (error) => this.#noteConnection(error),
    });
    this.#tools = new ToolRunner({
      key,
      tools: () => this.settings().tools ?? [],
      pendingIds: async () => (await client.json<ThreadStatus>("GET", this.#path("status"))).pendingToolCallIds,
      deliver: async (added) => (await this.#goOn({ added })) || !this.getSnapshot().error?.isRetryable,
    });
  }

  /** Loads the thread and follows it, until the function that it returns is called. */
  readonly open = (): (() => void) => {
    this.#isOpen = true;
    this.loadDraft();
    this.#feed.restart();
    globalThis.document?.addEventListener("visibilitychange", this.#watchIfSeen);
    return () => {
      this.#isOpen = false;
      this.#feed.stop();
      this.#statusRequest?.abort();
      this.#tools.offer([], false);
      clearTimeout(this.#renewal);
      globalThis.document?.removeEventListener("visibilitychange", this.#watchIfSeen);
    };
  };

  /** Calls the listener with each AG-UI event, such as the agent's custom ones. */
  readonly onEvent = (listener: (event: AGUIEvent) => void): (() => void) => {
    this.#eventListeners.add(listener);
    return () => this.#eventListeners.delete(listener);
  };

  /** Sends what is in the message box. */
  readonly submit = async (options?: SendOptions): Promise<boolean> => {
    const content = await this.take();
    return content !== undefined && this.send(content, options);
  };

  readonly send = (content: Content, options: SendOptions = {}): Promise<boolean> =>
    this.guarding(content, async () => {
      const message: Message = { id: options.id ?? randomUUID(), role: "user", content };
      this.#sending.push(message);
      this.#show();
      const isSent = await this.#request({ onBusy: this.settings().onBusy, ...options, added: [message] });
      if (!isSent) this.#sending = this.#sending.filter((each) => each !== message);
      this.#show();
      return isSent;
    });

  /** Replaces a user's message and all that follows it, on a new branch. */
  readonly edit = (messageId: string, content: Content, options?: Pick<SendOptions, "props">): Promise<boolean> => {
    const { messages } = this.#transcript;
    const position = messages.findIndex(({ id }) => id === messageId);
    if (position < 0) return this.send(content, options); // it has left the thread meanwhile
    const parentId = messages.slice(0, position).findLast(isTurn)?.id ?? null;
    const added: Message[] = [{ id: randomUUID(), role: "user", content }];
    return this.guarding(content, () => this.#request({ ...options, added, parentId }));
  };

  /** Has the agent go on again from a message, on a new branch. By default that is the user's last. */
  readonly regenerate = (parentId?: string, options?: Pick<SendOptions, "props">): Promise<boolean> => {
    const turns = this.#transcript.messages.filter(isTurn);
    const parent = turns.find(({ id }) => id === parentId) ?? turns.findLast(({ role }) => role === "user");
    return parent ? this.#request({ ...options, parentId: parent.id }) : Promise.resolve(false);
  };

  /** Answers one question. For an approval, the payload is `{ approved: true }` or `{ approved: false }`. */
  readonly answer = async (interruptId: string, payload: unknown): Promise<boolean> => {
    if (this.#answered.has(interruptId)) return false;
    this.#answered.add(interruptId);
    this.#show();
    const isSent = await this.#goOn({ resume: [{ interruptId, status: "resolved", payload }] });
    if (!isSent) this.#answered.delete(interruptId);
    this.#show();
    return isSent;
  };

  /** Answers a call of a tool that has no `execute`. */
  readonly addToolResult = (callId: string, output: unknown, error?: string): Promise<boolean> =>
    this.#goOn({ added: [resultMessage(callId, output, error)] });

  /** Cancels the live run on the server. What it has written stays. */
  readonly stop = (): Promise<boolean> =>
    this.attempt(async () => {
      if (!this.#isLive) await this.#requests; // the run may be only just starting
      await retried(() => this.client.request("POST", this.#path("cancel")));
    });

  /** Takes back a message that waits. */
  readonly withdraw = (message: WaitingMessage): Promise<boolean> =>
    this.attempt(() =>
      this.client.request("DELETE", this.#path("waiting", message.metadata.waiting.runId)).finally(this.#readStatus),
    );

  /** Changes the shared state. The agent gets it with the next run. */
  readonly setState = (state: unknown): void => {
    this.#transcript = new Transcript(this.#transcript.messages, state);
    this.#show();
  };

  /** Rates an answer. `null` takes the rating back. */
  readonly rate = (messageId: string, score: 1 | -1 | null, comment?: string): Promise<boolean> =>
    this.attempt(async () => {
      const path = this.#path("messages", messageId, "feedback");
      await (score
        ? this.client.request("PUT", path, { body: { score, comment } })
        : this.client.request("DELETE", path));
      const { [messageId]: _, ...others } = this.getSnapshot().ratings;
      this.update({ ratings: score ? { ...others, [messageId]: score } : others });
    });

  /** Lists the branches that edits and regenerates have left. Unlike an action, it throws. */
  readonly branches = async (): Promise<Branch[]> =>
    (await this.client.json<{ branches: Branch[] }>("GET", this.#path("branches"))).branches;

  readonly switchBranch = (branchId: string): Promise<boolean> =>
    this.attempt(async () => {
      await this.client.request("PUT", this.#path("branch"), { body: { branchId } });
      this.reload();
    });

  /** Loads the thread again, which also gives its files fresh URLs. */
  readonly reload = (): void => {
    if (this.#isOpen) this.#feed.restart();
  };

  #path(...rest: string[]): string {
    return threadPath(this.id, ...rest);
  }

  /** Sends results or answers, which wait for a live run and never stop it. */
  #goOn(request: RunRequest): Promise<boolean> {
    return this.#request({ ...request, onBusy: "queue" });
  }

  /** Asks for a run. Requests go one at a time, so that the server gets them in the user's order. */
  #request(request: RunRequest): Promise<boolean> {
    const done = this.#requests.then(() => this.attempt(() => this.#run(request)));
    this.#requests = done;
    return done.finally(this.#readStatus);
  }

  async #run(request: RunRequest): Promise<void> {
    // While a run is live, the feed stays with it and will bring the new run too. Otherwise the response does.
    const wasLive = this.#isLive;
    const messages = [...upTo(this.#transcript.messages, request.parentId), ...(request.added ?? [])];
    if (!wasLive) this.#feed.stop();
    try {
      const response = await this.#post(request, messages);
      if (wasLive || !this.#isOpen) return discard(response, request.onBusy);
      this.#transcript = new Transcript(messages, this.#transcript.state);
      this.#isLive = true;
      this.#feed.start(response);
      this.#show();
    } finally {
      if (this.#isOpen) this.#feed.start();
    }
  }

  /** Posts a run. Its id stays the same through retries, so the server starts it once. */
  async #post({ added = [], resume, parentId, onBusy, props }: RunRequest, messages: Message[]): Promise<Response> {
    const settings = this.settings();
    const isNew = messages.length === added.length && parentId === undefined;
    const path = settings.agent && isNew ? `/agents/${encodeURIComponent(settings.agent)}/ag-ui` : "/ag-ui";
    const input = {
      protocolVersion: "1.0",
      threadId: this.id,
      runId: randomUUID(),
      state: this.#transcript.state,
      tools: settings.tools?.map(({ name, description, parameters }) => ({ name, description, parameters })),
      context: settings.context,
      forwardedProps: { ...settings.props, ...props, onBusy, parentMessageId: parentId },
      resume,
    };
    this.#ownRunIds.add(input.runId);
    const post = (messages: Message[]) =>
      retried(() => this.client.request("POST", path, { body: { ...input, messages } }));
    return post(messages).catch((error: AgentError) => {
      if (error.details.status !== 413 || messages.length === added.length) throw error;
      return post(added); // the server has the rest
    });
  }

  async #take(events: AGUIEvent[]): Promise<void> {
    await this.#transcript.apply(events);
    const { isLoading } = this.getSnapshot();
    let { error } = this.getSnapshot();
    let hasTurned = false;
    for (const event of events) {
      if (event.type === EventType.RUN_STARTED) {
        this.#runId = event.runId;
        if (error?.kind === "run") error = undefined;
      } else if (event.type === EventType.RUN_ERROR) {
        error = new AgentError("run", event.code ?? "failed", event.message);
      } else if (event.type !== EventType.RUN_FINISHED) {
        continue;
      }
      this.#isLive = event.type === EventType.RUN_STARTED;
      hasTurned = true;
    }
    this.#show({ isLoading: false, error });
    for (const listener of this.#eventListeners) for (const event of events) queueMicrotask(() => listener(event));
    if (isLoading) void this.#readRatings();
    if (hasTurned) this.#readStatus();
  }

  #forget(): void {
    if (this.#transcript.messages.length) this.#transcript = new Transcript();
    this.#status = NOTHING_OPEN;
    this.#isLive = false;
    this.#tools.offer([], false);
    this.#show({ isLoading: false });
  }

  #noteConnection(error: AgentError | undefined): void {
    const shown = this.getSnapshot().error;
    if (error || (shown && shown === this.#connectionError)) this.update({ error });
    this.#connectionError = error;
  }

  readonly #readStatus = (): void => {
    this.#statusRequest?.abort();
    this.#statusRequest = new AbortController();
    if (this.#isOpen) void this.#untilSettled(this.#statusRequest.signal);
  };

  /** Reads the status until it agrees that the run is over, since a stream can be ahead of the database. */
  async #untilSettled(signal: AbortSignal): Promise<void> {
    for (let tries = 0; !signal.aborted; tries++) {
      const status = await this.client
        .json<ThreadStatus>("GET", this.#path("status"), { signal })
        .catch((error) => error as AgentError);
      if (signal.aborted || (status instanceof AgentError && !status.isRetryable)) return;
      if (!(status instanceof AgentError)) {
        this.#status = status;
        // The page took a message for the start of a run, but the server holds it back.
        if (status.waiting.some((each) => isAmong(this.#transcript.messages, each))) this.reload();
        if (!status.running && !this.#isLive) this.#settle();
        this.#show();
        if (tries === 0 || !status.running) this.client.threadsChanged();
        if (!status.running || this.#isLive) return;
      }
      await backOff(tries, signal);
    }
  }

  /** Does what is due once no run is live. */
  #settle(): void {
    const { messages } = this.#transcript;
    const calls = callsOf(messages).filter(({ id }) => this.#status.pendingToolCallIds.includes(id));
    this.#tools.offer(calls, this.#ownRunIds.has(this.#runId));
    clearTimeout(this.#renewal);
    const due = firstExpiry(messages) - RENEWAL_MS - Date.now();
    if (due < 2 ** 31) this.#renewal = setTimeout(this.reload, Math.max(due, RENEWAL_MS));
    void this.#requests.then(() => {
      if (!this.#isLive) this.#answered.clear();
      this.#show();
      this.#watchIfSeen();
    });
  }

  /** An idle tab that is hidden gives its connection up, since HTTP/1.1 allows a browser only six to a host. */
  readonly #watchIfSeen = (): void => {
    if (globalThis.document?.hidden && !this.#isLive && !this.#status.waiting.length) this.#feed.stop();
    else void this.#requests.then(() => this.#isOpen && this.#feed.start());
  };

  async #readRatings(): Promise<void> {
    type Listed = { feedback: { messageId: string; score: 1 | -1 }[] };
    const request = this.client.json<Listed>("GET", this.#path("feedback"), { query: { limit: 1000 } });
    const { feedback } = await request.catch((): Listed => ({ feedback: [] })); // the thread works without
    const stored = Object.fromEntries(feedback.map(({ messageId, score }) => [messageId, score]));
    this.update({ ratings: { ...stored, ...this.getSnapshot().ratings } });
  }

  #show(changes?: Partial<ThreadState>): void {
    const { messages, state } = this.#transcript;
    const { waiting, interrupts, endings } = this.#status;
    this.#sending = this.#sending.filter((each) => !isAmong(messages, each) && !isAmong(waiting, each));
    this.update({
      messages: [...withEndings(messages, endings), ...this.#sending],
      state,
      isRunning: this.#isLive || this.#sending.length > 0,
      questions: interrupts.filter(({ id }) => !this.#answered.has(id)),
      waiting: waiting.filter((each) => !isAmong(messages, each)),
      ...changes,
    });
  }
}

function isAmong(messages: Message[], { id }: Message): boolean {
  return messages.some((each) => each.id === id);
}

/** Tells the messages that the server can go on from. */
function isTurn(message: Message): boolean {
  return (message.role === "user" || message.role === "assistant") && !message.subagentRunId;
}

/** Gives the messages that stay when a run goes back to a parent: up to that, and the results of its calls. */
function upTo(messages: Message[], parentId: string | null | undefined): Message[] {
  if (parentId === undefined) return messages;
  let count = messages.findIndex(({ id }) => id === parentId) + 1;
  while (count && messages[count]?.role === "tool") count++;
  return messages.slice(0, count);
}

/** Lets go of a response. A run's own is read to its end, since a server may cancel a run whose client leaves. */
function discard(response: Response, onBusy: RunRequest["onBusy"]): void {
  const mayWaitLong = onBusy === "queue" || onBusy === "steer";
  (mayWaitLong ? response.body?.cancel() : response.body?.pipeTo(new WritableStream()))?.catch(() => {});
}
