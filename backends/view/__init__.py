"""A child's files: making its view of the workspace, and reading what it left there."""
