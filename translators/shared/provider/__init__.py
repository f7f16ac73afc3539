"""What the Anthropic, Responses and Chat outputs share: a whole run becomes one response.

When the turn came from the client's own protocol, the client also gets these from the final's `native`:

- Anthropic: `container`, `stop_sequence`, `stop_details`, `context_management`, and the stop reasons
  `stop_sequence`, `model_context_window_exceeded` and `compaction`.
- Responses: `logprobs` of each text, `service_tier`, `conversation`, `moderation`, `content_filters`,
  `tool_usage`.
- Chat: `logprobs`, `audio`, `system_fingerprint`, `service_tier`, `moderation`, Azure's filter results,
  vLLM's `stop_reason`, OpenRouter's `provider` and `native_finish_reason`.

All three keep the details of the usage, such as `server_tool_use` or `cost`. In a stream these fields come at
the end, so log probabilities and audio arrive all at once. Usage details and log probabilities describe one
turn, so a response of several turns may lack them. A view or filter that changes text drops the log
probabilities.
"""
