"""Read git's history, and write earlier trees from it."""
