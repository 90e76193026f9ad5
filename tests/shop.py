"""A small shop database with questions about it, and functions that build datasets and run commands in tests."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

from typer.testing import CliRunner

import goldline
from goldline.cli import app
from goldline.progress import LogProgress
from goldline.tasks.build import build_without_prefect
from goldline.tasks.plan import make_plan

SCHEMA = """
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, town TEXT, age INTEGER, points TEXT);
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer_id INTEGER REFERENCES customers (id), total REAL, size INTEGER);
CREATE TABLE returns (order_id INTEGER REFERENCES orders (id), cause TEXT);
CREATE VIEW oldest AS SELECT name FROM customers ORDER BY age DESC LIMIT 1;
INSERT INTO customers VALUES
    (1, 'Ada', 'Elm', 40, '9'), (2, 'Bo', 'Elm', 40, '10'), (3, 'Cy', 'Oak', 30, '80'),
    (4, 'Ada', 'Ash', NULL, 'null'), (5, 'Eli', 'Oak', 20, '7');
INSERT INTO orders VALUES (1, 1, 0.1, 1), (2, 1, 0.2, 2), (3, 2, 0.3, 2), (4, 4, 9.5, 4), (5, NULL, 1.0, 2);
INSERT INTO returns VALUES (1, 'late'), (1, 'broken'), (4, 'late');
"""

TINY_MODEL = {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 1, "intermediate_size": 64}


def make_database(path, script=SCHEMA):
    """Create a SQLite database from a SQL script, and return its path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path


def question(text, sql="SELECT count(*) FROM orders", **columns):
    """Return a record about the shop database, in Spider's format."""
    return {"question": text, "db_id": "shop", "query": sql, **columns}


def valid_questions(numbers):
    """Return a distinct question that passes the audit for each number, with the id `q<number>`."""
    return [
        question(f"What is the order count plus {n}?", f"SELECT count(*) + {n} FROM orders", id=f"q{n}")
        for n in numbers
    ]


def run_cli(*arguments, cwd=None, **options):
    """Run the `goldline` command in a subprocess, and return the completed process."""
    argv = [sys.executable, "-P", "-m", "goldline", *map(str, arguments)]
    return subprocess.run(argv, cwd=cwd, capture_output=True, text=True, timeout=600, **options)


def invoke_cli(*arguments):
    """Run the `goldline` command in this process, and return its standard output. Exceptions propagate."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def start_python(code, *arguments, **environment):
    """Start Python code in a subprocess with extra environment variables, and return the running process."""
    argv = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.Popen(argv, env=os.environ | environment, stdout=subprocess.PIPE, text=True)


class Shop:
    """A project folder with the shop database, in which a test writes records and builds a SQL dataset."""

    def __init__(self, folder):
        self.folder = folder
        self.databases = folder / "databases"
        self.database = make_database(self.databases / "shop.sqlite")
        self.dataset = folder / ".goldline" / "shop"

    def write(self, name, records):
        """Write records as JSON Lines, and return the path. A string is written as it is, to allow malformed lines."""
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        lines = [record if isinstance(record, str) else json.dumps(record) for record in records]
        path.write_text("".join(f"{line}\n" for line in lines))
        return path

    def recipe(self, train=None, test=None, sql=None, training=None, **keys):
        """Write the records and a recipe for them, with one key on each line, and return the recipe's path.

        `train` and `test` are records. `training` is the recipe's `train` section, and `keys` are other top-level keys.
        """
        sources = []
        if train is not None:
            sources.append({"path": self.write("train.jsonl", train).name})
        if test is not None:
            sources.append({"path": self.write("test.jsonl", test).name, "split": "test"})
        # Generating test suites takes longer than the rest of a small build, so only the tests of suites turn them on.
        sql = {"databases": "databases", "test_suite": False, **(sql or {})}
        recipe = {"name": "shop", "kind": "sql", "sources": sources, "sql": sql}
        recipe |= {"split": {"validation": 0, "test": 0}, "tokenizer": {"train": 400}, "workers": 1, **keys}
        if training:
            recipe["train"] = training
        path = self.folder / "recipe.yaml"
        path.write_text("".join(f"{key}: {json.dumps(value)}\n" for key, value in recipe.items()))
        return path

    def build(self, *records, **keys):
        """Write a recipe as `recipe` does, build it, and return the dataset."""
        return goldline.build(self.recipe(*records, **keys))


def build_with_log(recipe):
    """Build a recipe, and return the dataset and the text of the build's progress messages."""
    messages = []
    return build_without_prefect(make_plan(recipe), LogProgress(messages.append)), "\n".join(messages)


def ledger(dataset):
    """Return the dataset's ledger entries by row id."""
    return {entry["row_id"]: entry for entry in dataset.ledger().to_pylist()}


def outcomes(dataset):
    """Map each row's id to the reason why it was dropped, or to its split if it was kept."""
    return {row_id: entry["reason"] or entry["fate"] for row_id, entry in ledger(dataset).items()}
