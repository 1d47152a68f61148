"""Run one child in isolation. Knows nothing of specs or verdicts."""
