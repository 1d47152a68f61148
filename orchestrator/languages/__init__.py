"""The languages of harnesses, and the drivers that run them in a sandbox."""
