"""Show and store results, one module for each format."""
