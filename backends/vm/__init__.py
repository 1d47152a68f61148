"""The microVM backends: one guest, and three launchers that boot it."""
