"""Make a Chain of recorded requests, for `draft`. Nothing here sends, runs or opens anything."""
