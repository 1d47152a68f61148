"""Decide what runs when, and where."""
