"""What the agent does only in a guest. It runs on the guest's Python, 3.9 or later."""
