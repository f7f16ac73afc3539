"""One decoder for each source. Each maps its format's fields onto the turn builder."""
