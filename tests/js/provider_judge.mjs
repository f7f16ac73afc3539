// Feeds bytes to the stream helpers of the official TypeScript SDKs through a stub fetch, so no socket is
// opened. Reads one job a line, {target, body: base64}, and answers each with {result, error, announced}.
// `announced` holds the calls that the helper's callbacks reported as finished.
import { createInterface } from "node:readline";
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";

const messages = [{ role: "user", content: "Hi" }];

const readers = {
  anthropic: (options, announce) =>
    new Anthropic(options).messages
      .stream({ model: "m", max_tokens: 1, messages })
      .on("contentBlock", (block) => block.type === "tool_use" && announce(block.name))
      .finalMessage(),
  "openai-responses": (options, announce) =>
    new OpenAI(options).responses
      .stream({ model: "m", input: "Hi" })
      .on("response.function_call_arguments.done", (event) => announce(event.name))
      .finalResponse(),
  "openai-chat": (options, announce) =>
    new OpenAI(options).chat.completions
      .stream({ model: "m", messages })
      .on("tool_calls.function.arguments.done", (event) => announce(event.name))
      .finalChatCompletion(),
};

async function judge({ target, body }) {
  const fetch = async () =>
    new Response(Buffer.from(body, "base64"), { headers: { "content-type": "text/event-stream" } });
  const options = { apiKey: "unused", baseURL: "http://127.0.0.1/never-contacted", maxRetries: 0, fetch };
  const announced = [];
  try {
    return { result: await readers[target](options, (name) => announced.push(name)), error: null, announced };
  } catch (thrown) {
    const isApiError = thrown instanceof Anthropic.APIError || thrown instanceof OpenAI.APIError;
    return { result: null, error: { message: String(thrown?.message), isApiError }, announced };
  }
}

for await (const line of createInterface({ input: process.stdin })) {
  process.stdout.write(JSON.stringify(await judge(JSON.parse(line))) + "\n");
}
