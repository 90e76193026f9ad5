"""Time a build for each question on a database of 300 tables, against one of 8, on SQLite and on PostgreSQL.

    python -m benchmarks.wide [--questions 200] [--rounds 3] [--engine sqlite]

Both databases have the same first 8 tables, and the questions read only those. A build audits each question, makes
its test suite, fits its prompt to the context and tokenizes it. Each starts from an empty store and has one worker.
The time includes all that a build does once for a database. PostgreSQL's programs must be installed.
"""

import argparse
import json
import random
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import goldline
from tests.postgres import PostgresServer, find_programs
from tests.shop import make_database

SIZES = (8, 300)
ROWS_PER_TABLE = 40
SUBJECTS = ("customer", "order", "product", "store", "supplier", "invoice", "shipment", "employee", "account", "ticket")
AREAS = ("sales", "billing", "support", "stock", "legal", "retail", "online", "partner", "archive", "export")
PARTS = ("", "_history", "_summary")
STATUSES = ("open", "closed", "late", "draft")


def name_tables(count: int) -> list[str]:
    return [f"{area}_{subject}{part}" for part in PARTS for area in AREAS for subject in SUBJECTS][:count]


def write_script(count: int) -> str:
    """Write a database in which each table has eight columns, and refers to an earlier one."""
    names, statements = name_tables(count), []
    for index, name in enumerate(names):
        draw = random.Random(name)
        reference = f" REFERENCES {names[index // 2]} (id)" if index else ""
        statements.append(
            f"CREATE TABLE {name} (id integer PRIMARY KEY, parent_id integer{reference}, name text, status text,"
            f" amount integer, price double precision, created text, {name}_code integer)"
        )
        rows = (
            f"({row}, {draw.randint(1, ROWS_PER_TABLE)}, '{name} {row}', '{draw.choice(STATUSES)}',"
            f" {draw.randrange(1000)}, {draw.randrange(10**4) / 4}, '2024-{draw.randint(1, 12):02}-15', {row * 7})"
            for row in range(1, ROWS_PER_TABLE + 1)
        )
        statements.append(f"INSERT INTO {name} VALUES {', '.join(rows)}")
    return ";\n".join(statements)


def write_questions(count: int) -> Iterator[dict[str, str]]:
    """Yield counts, rankings, groupings and joins, each with a number of its own."""
    names = name_tables(min(SIZES))
    for number in range(count):
        index = 1 + number % (len(names) - 1)
        table, parent, test = names[index], names[index // 2], f"amount > {number % 700}"
        subject = f"{table.replace('_', ' ')} rows with an amount over {number % 700}"
        text, sql = (
            (f"How many {subject} are there?", f"SELECT count(*) FROM {table} WHERE {test}"),
            (
                f"Name the dearest of the {subject}.",
                f"SELECT name FROM {table} WHERE {test} ORDER BY price DESC LIMIT 1",
            ),
            (
                f"Total the {subject} by status.",
                f"SELECT status, sum(amount) FROM {table} WHERE {test} GROUP BY status",
            ),
            (
                f"List the {subject}, each with its {parent.replace('_', ' ')}.",
                f"SELECT a.name, b.name FROM {table} AS a JOIN {parent} AS b ON a.parent_id = b.id WHERE a.{test}",
            ),
        )[number % 4]
        yield {"question": text, "query": sql}


def time_build(folder: Path, name: str, databases: str, questions: int) -> float:
    """Build a dataset of questions about one database, and return the seconds for each question."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        records = [record | {"db_id": name} for record in write_questions(questions)]
        Path(scratch, "questions.json").write_text(json.dumps(records))
        recipe = {"name": name, "kind": "sql", "sources": "questions.json", "sql": {"databases": databases}}
        recipe |= {"tokenizer": {"name": "gpt2", "context": 1024}}
        Path(scratch, "recipe.yaml").write_text(json.dumps(recipe))
        start = time.perf_counter()
        dataset = goldline.build(Path(scratch, "recipe.yaml"), store=Path(scratch, "store"), workers=1)
        seconds = time.perf_counter() - start
        kept = sum(fate != "dropped" for fate in dataset.ledger()["fate"].to_pylist())
    assert kept > questions * 0.8, f"Only {kept} of {questions} questions were kept, so the times are not comparable."
    return seconds / questions


def compare(engine: str, questions: int, rounds: int) -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(PostgresServer(find_programs())) if engine == "postgres" else None
        for size in SIZES:
            if server:
                server.create(write_script(size), f"tables_{size}")
            else:
                make_database(folder / "databases" / f"tables_{size}.sqlite", write_script(size))
        databases = server.address() if server else str(folder / "databases")
        time_build(folder, f"tables_{SIZES[0]}", databases, 20)  # This pays for the imports and the tokenizer.
        times = [[time_build(folder, f"tables_{size}", databases, questions) for size in SIZES] for _ in range(rounds)]
    narrow, wide = (statistics.median(seconds) * 1000 for seconds in zip(*times, strict=True))
    print(f"{engine}: {narrow:.1f} ms with 8 tables, {wide:.1f} ms with 300: {wide / narrow:.1f} times (target: 3)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--engine", choices=["sqlite", "postgres"], action="append")
    arguments = parser.parse_args()
    for engine in arguments.engine or ["sqlite", "postgres"]:
        compare(engine, arguments.questions, arguments.rounds)


if __name__ == "__main__":
    main()
