"""Run harnesses and chains, and observe what they do."""
