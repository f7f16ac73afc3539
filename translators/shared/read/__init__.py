"""What the readers of several protocols' requests share."""
