"""Looks up a user's notes in sqlite. VERSION picks the vulnerable or the mended form."""

import os
import sqlite3


def connect(notes: dict[str, str]) -> sqlite3.Connection:
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE notes (owner TEXT, body TEXT)")
    database.executemany("INSERT INTO notes VALUES (?, ?)", notes.items())
    return database


def notes_of(database: sqlite3.Connection, owner: str) -> list[str]:
    if os.environ["VERSION"] == "mended":
        rows = database.execute("SELECT body FROM notes WHERE owner = ?", [owner])
    else:
        rows = database.execute(f"SELECT body FROM notes WHERE owner = '{owner}'")
    return [body for (body,) in rows]
