"""A harness that names tests of the project, and runs them under pytest."""
