"""The kernel's means of confinement, one module for each."""
