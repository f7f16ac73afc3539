"""One translator for each output protocol. None does I/O: `feed(event)` and `close()` return lists."""
