"""Store, read, compare and merge run records."""
