import {
  type AbstractAgent,
  type AGUIEvent,
  type BaseEvent,
  defaultApplyEvents,
  EventType,
  type RunAgentInput,
} from "@ag-ui/client";
import { Subject } from "rxjs";
import type { Message } from "./types.js";

/** The end of a batch. The server sends no event of this type. */
const END = { type: EventType.RAW, event: null };

/** A thread's messages and state, as the official AG-UI reducer builds them from events. */
export class Transcript {
  readonly #events = new Subject<BaseEvent>();
  #batch: { resolve(): void; reject(error: unknown): void } | undefined;

  constructor(
    public messages: Message[] = [],
    public state: unknown = {},
  ) {
    const agent = { messages, state } as AbstractAgent;
    const subscriber = { onRawEvent: () => this.#batch?.resolve() };
    defaultApplyEvents({ messages, state } as RunAgentInput, this.#events, agent, [subscriber]).subscribe({
      next: (change) => {
        this.messages = change.messages ?? this.messages;
        if (change.state !== undefined) this.state = change.state;
      },
      error: (error) => this.#batch?.reject(error),
    });
  }

  apply(events: AGUIEvent[]): Promise<void> {
    return new Promise((resolve, reject) => {
      this.#batch = { resolve, reject };
      for (const event of events) this.#events.next(withoutWaiting(event));
      this.#events.next(END);
    });
  }
}

/** Leaves out the waiting messages at a snapshot's end, since the live answer belongs before them. */
function withoutWaiting(event: AGUIEvent): AGUIEvent {
  if (event.type !== EventType.MESSAGES_SNAPSHOT) return event;
  return { ...event, messages: event.messages.filter(({ metadata }) => !metadata?.waiting) };
}
