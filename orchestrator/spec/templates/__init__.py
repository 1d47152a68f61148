"""Render a spec's templates, within limits."""
