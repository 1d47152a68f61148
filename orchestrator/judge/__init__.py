"""The verdict table, as pure functions of what passes did."""
