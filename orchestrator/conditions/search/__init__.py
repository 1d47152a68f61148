"""Find a text, a regex or a JSON value in evidence, however it was packed or encoded."""
