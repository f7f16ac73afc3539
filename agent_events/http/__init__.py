"""HTTP that no protocol owns: errors, event streams, and the client for upstreams."""
