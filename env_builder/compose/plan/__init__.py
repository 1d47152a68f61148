"""Merge the repos into one sealed document, without an engine."""
