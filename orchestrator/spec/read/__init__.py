"""From plain data to a valid case, or to every problem in one go."""
