"""One value of a spec with its place, and readers for the values that many keys share."""
