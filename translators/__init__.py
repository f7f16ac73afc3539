"""One folder for each protocol, with all that reads, writes, serves or calls it."""
