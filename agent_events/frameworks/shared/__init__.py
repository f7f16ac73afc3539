"""What the adapters and decoders of all frameworks share."""
