"""The client's side: hand cases to workers, and send their files."""
