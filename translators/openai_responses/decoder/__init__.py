"""OpenAI Responses, and the servers that imitate it.

- Each content part of a message is a text part. Each reasoning item is one part, with its
  `encrypted_content`. A blank line stands between its summaries. A spoken answer is its transcript and an
  audio file.
- Content counts once, whether it comes in an opening event, in deltas, in a closing event or only in the last
  one. Where they disagree the deltas stand, since they were sent, and a function call is `invalid`. They also
  stand where a closing event groups the same text into other parts or messages.
- The client runs function, custom, computer, local shell, patch and client-side search calls, and answers MCP
  approval requests. Check `tool_type` before running a call. Every other tool is the provider's, with its
  result.
- Function, custom and MCP input streams. Other input comes whole when its item is done, as JSON with sorted
  keys.
- `response.failed`, an `error` event, a response that is incomplete because of an error, and a background
  response that is still queued are failures. `[DONE]` does not stand for the last event, here or for
  Anthropic and Gemini, because gateways add it to a cut stream too.
- A stream that starts over before its end is `truncated`, here and for Anthropic, even if it keeps its id.
"""

from agent_events.translators.openai_responses.decoder.decoder import ResponsesDecoder

__all__ = ["ResponsesDecoder"]
