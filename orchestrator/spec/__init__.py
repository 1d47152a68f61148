"""Load, validate and render specs."""
