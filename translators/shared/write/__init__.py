"""What the writers of several providers' requests share."""
