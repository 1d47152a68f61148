"""Install a harness's Python packages for its runtime."""
