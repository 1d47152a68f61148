"""The machine that nyx-orch runs on: its programs, its folders and its loopback."""
