"""Looks up a user's notes in sqlite."""

import sqlite3


def connect(notes: dict[str, str]) -> sqlite3.Connection:
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE notes (owner TEXT, body TEXT)")
    database.executemany("INSERT INTO notes VALUES (?, ?)", notes.items())
    return database


def notes_of(database: sqlite3.Connection, owner: str) -> list[str]:
    rows = database.execute("SELECT body FROM notes WHERE owner = ?", [owner])
    return [body for (body,) in rows]
