"""From the bytes of a file to plain data that knows its place."""
