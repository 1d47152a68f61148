"""Programs that run inside the sandbox, around the code of a harness. `scripts` describes their notes."""
