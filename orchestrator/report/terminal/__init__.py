"""What a run prints as it goes."""
