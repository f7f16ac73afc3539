import type { ContentPart, ToolMessage } from "@ag-ui/client";
import { parseJson } from "./errors.js";
import type { Content, Ending, Message } from "./types.js";

export interface Call {
  id: string;
  name: string;
  /** Undefined while they are being written. */
  args: Record<string, unknown> | undefined;
  result: ToolMessage | undefined;
}

/** Lists the tool calls of some messages, each with its result if that is among them. */
export function callsOf(messages: readonly Message[]): Call[] {
  const results = new Map(messages.flatMap((each) => (each.role === "tool" ? [[each.toolCallId, each]] : [])));
  return messages
    .flatMap((message) => (message.role === "assistant" && message.toolCalls) || [])
    .map(({ id, function: { name, arguments: text } }) => ({
      id,
      name,
      args: parseJson(text || "{}") as Call["args"],
      result: results.get(id),
    }));
}

export function isFailure(result: ToolMessage): boolean {
  return Boolean(result.error || result.metadata?.is_error);
}

/** Tells how the run ended, for the last message of an answer that was stopped or failed. */
export function endingOf(message: Message): Ending | undefined {
  return message.metadata?.ending as Ending | undefined;
}

export function describeEnding({ error }: Ending): string {
  return error ? `Failed: ${error.message}` : "Stopped.";
}

/** Marks the answers that did not finish. Where a run wrote nothing, an empty answer carries the mark. */
export function withEndings(messages: Message[], endings: Record<string, Ending>): Message[] {
  return messages.flatMap((message): Message[] => {
    if (!Object.hasOwn(endings, message.id)) return [message];
    const ending = endings[message.id];
    if (message.role === "assistant") return [{ ...message, metadata: { ...message.metadata, ending } }];
    return [message, { id: `${message.id}-ending`, role: "assistant", content: "", metadata: { ending } }];
  });
}

export interface FileLink {
  url: string;
  type: string;
  name: string | undefined;
}

export function textOf(content: Content): string {
  if (typeof content === "string") return content;
  return content.flatMap((part) => (part.type === "text" ? [part.text] : [])).join("\n");
}

export function filesOf(content: Content): FileLink[] {
  if (typeof content === "string") return [];
  return content.flatMap((part) => {
    if (part.type === "text" || part.source.type === "file") return [];
    const { value, mimeType: type = "application/octet-stream" } = part.source;
    const url = part.source.type === "url" ? value : `data:${type};base64,${value}`;
    return [{ url, type, name: (part.metadata as { filename?: string } | undefined)?.filename }];
  });
}

export function modalityOf(mediaType: string): "image" | "audio" | "video" | "document" {
  return (["image", "audio", "video"] as const).find((kind) => mediaType.startsWith(`${kind}/`)) ?? "document";
}

export function contentOf(text: string, files: readonly FileLink[]): Content {
  if (files.length === 0) return text;
  const parts = files.map(
    ({ url, type, name }): ContentPart => ({
      type: modalityOf(type),
      source: { type: "url", value: url, mimeType: type },
      metadata: { filename: name },
    }),
  );
  return text ? [{ type: "text", text }, ...parts] : parts;
}

/** Tells when the first of the server's signed URLs in these messages expires, in ms since 1970. */
export function firstExpiry(messages: Message[]): number {
  const found = JSON.stringify(messages).matchAll(/"(?:value|url)":"[^"]*\/files\/file_\w+\?[^"]*?expires=(\d+)/g);
  return Math.min(...Array.from(found, (match) => Number(match[1]) * 1000));
}
