"""Compare a build whose rows each carry a script with a build of the same questions on one SQLite file.

    python benchmarks/scripts.py --rows 100000

Every row has a gold and a script of its own, so that nothing is examined once for several rows.
"""

import argparse
import json
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

import goldline

SCHEMA = """
    CREATE TABLE shops (id INT PRIMARY KEY, town TEXT);
    CREATE TABLE sales (shop_id INT REFERENCES shops, amount INT);
    INSERT INTO shops VALUES (1, 'Elm'), (2, 'Oak'), (3, 'Oak');
    INSERT INTO sales VALUES (1, 5), (1, 7), (2, 3000000), (3, 4000000);"""
GOLD = "SELECT town, sum(amount) FROM shops JOIN sales ON id = shop_id WHERE amount > {} GROUP BY town"


def write_questions(path: Path, count: int, with_scripts: bool) -> None:
    with path.open("w") as file:
        for number in range(count):
            record = {"question": f"What did each town sell in sales above {number}?", "sql": GOLD.format(number)}
            if with_scripts:
                record["sql_context"] = f"{SCHEMA} INSERT INTO sales VALUES (2, {number});"
            file.write(json.dumps(record) + "\n")


def time_build(folder: Path, count: int, with_scripts: bool, with_suites: bool) -> float:
    name = "scripts" if with_scripts else "one-file"
    write_questions(folder / f"{name}.jsonl", count, with_scripts)
    settings = {"test_suite": with_suites, "databases": None if with_scripts else str(folder / "shops.db")}
    recipe = {"name": name, "kind": "sql", "sources": [str(folder / f"{name}.jsonl")], "sql": settings}
    start = time.perf_counter()
    dataset = goldline.build(recipe | {"tokenizer": {"train": 500}}, store=folder / "store")
    seconds = time.perf_counter() - start
    print(f"{name}: {seconds:.1f} s, {dataset.manifest.rows}", flush=True)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--suites", action="store_true", help="generate test suites too")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with closing(sqlite3.connect(folder / "shops.db")) as connection:
            connection.executescript(SCHEMA)
        one_file, scripts = (time_build(folder, arguments.rows, flag, arguments.suites) for flag in (False, True))
    print(f"Scripts take {scripts / one_file:.2f} times as long as one file.")


if __name__ == "__main__":
    main()
