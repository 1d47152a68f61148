"""Find a repo's compose files, and have Compose read them."""
