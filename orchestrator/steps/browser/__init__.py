"""A `browser` step: a headless Chromium in a sandbox of its own."""
