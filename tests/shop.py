"""A small made-up database, questions about it, and ways to build them."""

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

TINY = {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 1, "intermediate_size": 64}


def make_database(path, script=SCHEMA):
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path


def question(text, sql="SELECT count(*) FROM orders", **more):
    return {"question": text, "db_id": "shop", "query": sql, **more}


def sound(numbers):
    return [
        question(f"What is the order count plus {n}?", f"SELECT count(*) + {n} FROM orders", id=f"q{n}")
        for n in numbers
    ]


def command(*arguments, cwd=None, **options):
    call = [sys.executable, "-P", "-m", "goldline", *map(str, arguments)]
    return subprocess.run(call, cwd=cwd, capture_output=True, text=True, timeout=600, **options)


def called(*arguments):
    """What a command writes, run in this process. Its errors are raised."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def python(code, *arguments, **environment):
    call = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.Popen(call, env=os.environ | environment, stdout=subprocess.PIPE, text=True)


class Shop:
    def __init__(self, folder):
        self.folder = folder
        self.databases = folder / "databases"
        self.database = make_database(self.databases / "shop.sqlite")
        self.dataset = folder / ".goldline" / "shop"

    def write(self, name, records):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text("".join((one if isinstance(one, str) else json.dumps(one)) + "\n" for one in records))
        return path

    def recipe(self, train=None, test=None, sql=None, training=None, **keys):
        """Write the records and a recipe for them, one key a line."""
        sources = []
        if train is not None:
            sources.append({"path": self.write("train.jsonl", train).name})
        if test is not None:
            sources.append({"path": self.write("test.jsonl", test).name, "split": "test"})
        recipe = {"name": "shop", "kind": "sql", "sources": sources, "sql": {"databases": "databases", **(sql or {})}}
        recipe |= {"split": {"validation": 0, "test": 0}, "tokenizer": {"train": 400}, "workers": 1, **keys}
        recipe |= {"train": training} if training else {}
        path = self.folder / "recipe.yaml"
        path.write_text("".join(f"{key}: {json.dumps(value)}\n" for key, value in recipe.items()))
        return path

    def build(self, *records, **keys):
        return goldline.build(self.recipe(*records, **keys))


def build_saying(recipe):
    """The dataset, and all that the build told its user."""
    said = []
    return build_without_prefect(make_plan(recipe), LogProgress(said.append)), "\n".join(said)


def ledger(dataset):
    return {line["row_id"]: line for line in dataset.ledger().to_pylist()}


def outcomes(dataset):
    """Each row's reason, or its split if it was kept."""
    return {name: line["reason"] or line["fate"] for name, line in ledger(dataset).items()}
