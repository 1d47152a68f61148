"""The docker backend, and the access to the engine that the compose env-builder shares."""
