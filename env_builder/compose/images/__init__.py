"""Pull and build a stack's images."""
