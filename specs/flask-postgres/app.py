"""Invoices, on Flask and PostgreSQL. It had three bugs, each with a spec in security/."""

import os
import secrets

import psycopg
from flask import Flask, abort, g, request, session
from psycopg import sql
from psycopg.rows import dict_row
from werkzeug.security import check_password_hash, generate_password_hash

SCHEMA = """
create table users (name text primary key, password text, email text, role text default 'customer');
create table invoices (id serial primary key, owner text references users, note text);
"""
EDITABLE = {"email"}

app = Flask(__name__)
app.secret_key = os.environ.get("SECRET_KEY") or secrets.token_hex()


def database():
    """The PG* variables say where it is."""
    if "database" not in g:
        g.database = psycopg.connect(autocommit=True, row_factory=dict_row)
    return g.database


@app.teardown_appcontext
def disconnect(_error):
    if "database" in g:
        g.database.close()


def user():
    return session.get("user") or abort(401)


@app.cli.command()
def migrate():
    """Make the tables, and two customers whose password is their name."""
    database().execute(SCHEMA)
    for name in ("ann", "bob"):
        password = generate_password_hash(name, "pbkdf2:sha256:1000")
        database().execute("insert into users values (%s, %s)", [name, password])
    database().execute("insert into invoices (owner, note) values ('ann', 'two lamps')")


@app.post("/login")
def login():
    found = database().execute("select * from users where name = %s", [request.form["name"]]).fetchone()
    if not (found and check_password_hash(found["password"], request.form["password"])):
        abort(401)
    session["user"] = found["name"]
    return {"welcome": found["name"]}


@app.get("/invoices")
def search():
    words = sql.Literal(f"%{request.args.get('q', '')}%")
    query = sql.SQL("select * from invoices where owner = {} and note like {}").format(user(), words)
    return database().execute(query).fetchall()


@app.get("/invoices/<int:number>")
def invoice(number):
    found = database().execute("select * from invoices where id = %s", [number]).fetchone() or abort(404)
    if found["owner"] != user():
        abort(403)
    return found


@app.patch("/profile")
def edit_profile():
    if not request.json.keys() <= EDITABLE:
        abort(400)
    for column, value in request.json.items():
        query = sql.SQL("update users set {} = %s where name = %s").format(sql.Identifier(column))
        database().execute(query, [value, user()])
    return {"saved": True}
