"""Gemini's `generateContent` and `streamGenerateContent`, on the Gemini API and Vertex AI.

- Pieces of text, or of thought, are one part until another part or a second signature comes between them.
  Signatures and inline files are in standard base64, however the SDK spells them.
- `partialArgs` stream as fragments of one JSON text. If a value comes for a member that is already written,
  that member is written again at the end, and JSON readers take the later one.
- Grounding becomes citations, whose offsets count characters. A search or URL fetch that shows only in
  metadata becomes a provider-run call, `google_search` or `url_context`, at the end of the turn.
- Safety, recitation and blocked prompts are `content_filter`, and `CONTINUATION` is `paused`. Any reason
  besides these, `STOP` and `MAX_TOKENS` is a failure.
"""

from agent_events.translators.gemini.decoder.decoder import GeminiDecoder

__all__ = ["GeminiDecoder"]
