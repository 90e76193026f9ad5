"""Measure how many of the text values that Spider's golds use are found by `sql.matching_values`.

    python -m benchmarks.values SPIDER_FOLDER

A value counts if it is a string in a gold and some table holds exactly that string. Only the question is searched.
"""

import argparse
import json
import sqlite3
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from goldline.gold.databases import find_databases
from goldline.gold.engines.database import Database
from goldline.gold.prompting.values import ValueIndex
from goldline.gold.sql_text import quote_name, tokenize_sql

COUNTS = (1, 3, 5, 10)


def read_all_texts(path: Path) -> set[str]:
    """Return every text value of a database, read without Goldline."""
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)) as connection:
        connection.text_factory = lambda content: content.decode(errors="replace")
        tables = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        rows = (row for (table,) in tables for row in connection.execute(f"SELECT * FROM {quote_name(table)}"))
        return {cell for row in rows for cell in row if isinstance(cell, str)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spider", type=Path, help="The folder that holds dev.json and database/.")
    folder = parser.parse_args().spider
    by_database = defaultdict(list)
    for record in json.loads((folder / "dev.json").read_text()):
        by_database[record["db_id"]].append(record)

    questions = needed = 0
    found, shown = dict.fromkeys(COUNTS, 0), dict.fromkeys(COUNTS, 0)
    for name, path in find_databases(folder / "database", by_database).items():
        texts = read_all_texts(path)
        with Database(path).open() as sandbox:
            index = ValueIndex(sandbox)
        for record in by_database[name]:
            tokens = tokenize_sql(record["query"])
            used = {token.unquoted for token in tokens if token.kind in ("string", "quoted")} & texts
            questions, needed = questions + 1, needed + len(used)
            for count in COUNTS:
                values = index.find(record["question"], count)
                found[count] += len(used & {value.text for value in values})
                shown[count] += len(values)
    print(f"{questions:,} questions, whose golds use {needed:,} stored text values")
    for count in COUNTS:
        share, mean = found[count] / needed, shown[count] / questions
        print(f"matching_values: {count:2}  finds {share:.1%}, and shows {mean:.2f} values a question")


if __name__ == "__main__":
    main()
