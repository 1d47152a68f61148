"""A step that runs a process."""
