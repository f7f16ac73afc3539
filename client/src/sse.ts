import { type AGUIEvent, EventType } from "@ag-ui/client";
import { AgentError, networkError } from "./errors.js";

/** The server writes a comment every 15 s, so a stream that is silent for longer than this is dead. */
const SILENCE_MS = 45_000;

export interface Batch {
  events: AGUIEvent[];
  /** Where to resume after these events. Without one, the thread must be loaded again. */
  cursor: string | undefined;
}

/**
 * Reads a stream in batches that each end at a cursor.
 *
 * Only the last frame of a server's event has an id, and resuming repeats all frames after that. So those are
 * held back until the next id, and dropped if the connection is cut. Then nothing is ever applied twice.
 */
export async function* batches(response: Response, cursor?: string, onLife?: () => void): AsyncGenerator<Batch> {
  let held: AGUIEvent[] = [];
  for await (const frames of framesOf(response)) {
    let events: AGUIEvent[] = [];
    let failure: AgentError | undefined;
    for (const frame of frames) {
      const data = field(frame, "data");
      const id = field(frame, "id");
      if (data === undefined) continue;
      const event: AGUIEvent = JSON.parse(data);
      if (event.type === EventType.RUN_ERROR && id === undefined) {
        // The stream failed, as in a deploy. The run itself goes on.
        failure = new AgentError("server", event.code ?? "stream_failed", event.message);
        break;
      }
      held.push(event);
      // A run that was never stored, such as a withdrawn message's, has no cursor at all.
      if (id !== undefined || event.type === EventType.RUN_FINISHED) cursor = id;
      else if (!isCorrection(held)) continue;
      events = events.concat(held);
      held = [];
    }
    if (events.length) yield { events, cursor };
    if (failure) throw failure;
    onLife?.();
  }
}

/** Tells a snapshot in mid-run, which has no id but is safe to repeat, from those that only empty the list. */
function isCorrection(events: AGUIEvent[]): boolean {
  const last = events.at(-1);
  return (
    last?.type === EventType.MESSAGES_SNAPSHOT &&
    last.messages.some(({ id }) => !id.startsWith("clearing")) &&
    events.every(({ type }) => type === last.type)
  );
}

function field(frame: string, name: string): string | undefined {
  const start = `${name}: `;
  return frame
    .split("\n")
    .find((line) => line.startsWith(start))
    ?.slice(start.length);
}

async function* framesOf(response: Response): AsyncGenerator<string[]> {
  if (!response.body) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const cancel = () => reader.cancel().catch(() => {});
  let rest = "";
  try {
    for (;;) {
      const timer = setTimeout(cancel, SILENCE_MS);
      const { value, done } = await reader.read().finally(() => clearTimeout(timer));
      if (done) return;
      rest += value;
      if (!value.includes("\n")) continue; // a long snapshot is not searched again for each of its pieces
      const frames = rest.split("\n\n");
      rest = frames.pop() ?? "";
      yield frames;
    }
  } catch (cause) {
    throw networkError(cause);
  } finally {
    void cancel();
  }
}
