"""The default sandbox: the operating system's own confinement, with nothing to install."""
