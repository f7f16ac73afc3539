"""`tap`: publishes and stores a stream that its caller goes on reading."""
