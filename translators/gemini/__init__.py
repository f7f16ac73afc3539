"""Gemini, on the Gemini API and Vertex AI."""
