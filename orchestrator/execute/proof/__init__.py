"""Show that a silent spec can still fire: on a baseline, or with a witness."""
