"""What an oracle or a check can ask, and the answer for what was seen. No I/O."""
