"""Give each case its backend, and refuse what cannot run here."""
