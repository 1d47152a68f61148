"""Run passes, and observe them."""
