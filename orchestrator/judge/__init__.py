"""Conditions and verdicts, as pure functions of observations."""
