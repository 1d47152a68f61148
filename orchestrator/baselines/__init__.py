"""The code as it was, or without its fix. This package writes trees, and runs nothing on them."""
