"""What the decoders of several protocols share."""
