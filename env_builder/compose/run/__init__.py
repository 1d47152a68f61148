"""Start a planned stack, serve it to a run, and stop it."""
