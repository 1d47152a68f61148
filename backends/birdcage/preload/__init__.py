"""The orchestrator's side of a preload: warm processes, and the runs that are forked from them."""
