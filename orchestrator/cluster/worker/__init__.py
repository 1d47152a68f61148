"""The worker's side: run trials for one client."""
