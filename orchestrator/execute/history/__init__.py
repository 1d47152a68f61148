"""Earlier revisions of the code under test. Only this package runs git, and only to read."""
