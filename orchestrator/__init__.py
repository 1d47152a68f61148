"""Take specs to verdicts."""
