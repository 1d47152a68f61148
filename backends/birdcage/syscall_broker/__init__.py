"""System calls that the supervisor judges, or makes, for the child."""
