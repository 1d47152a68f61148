"""What a step causes elsewhere."""
