"""Ask the engine about containers, make networks, and remove what is left."""
