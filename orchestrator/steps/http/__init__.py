"""A step that sends a request."""
