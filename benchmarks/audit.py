"""The audit against AttestQL, against a loop that runs each gold once, and on a 1 GB database.

    python -m benchmarks.audit SPIDER_FOLDER

Each figure is the median of whole processes that take turns, with Goldline's cache off. AttestQL is installed
into .venv/attestql the first time.
"""

import json
import sqlite3
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from benchmarks.processes import GOLDLINE, Command, in_turns, measure

PLAIN_LOOP = """
import json, os, sqlite3, sys
connections = {}
for record in json.load(open(sys.argv[1])):
    path = "{0}/{1}/{1}.sqlite".format(sys.argv[2], record["db_id"])
    if path not in connections and os.path.exists(path):
        connections[path] = sqlite3.connect(f"file:{path}?mode=ro", uri=True)
        connections[path].text_factory = bytes
    try:
        connections[path].execute(record["query"]).fetchall()
    except (sqlite3.Error, KeyError):
        pass
"""

LARGE_DATABASE = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT, town TEXT);
    CREATE TABLE events (id INTEGER PRIMARY KEY, user_id INTEGER REFERENCES users (id), size INTEGER, body TEXT);
    WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM n LIMIT 100000)
    INSERT INTO users SELECT x, 'user ' || x, 'town ' || (x % 97) FROM n;
    WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM n LIMIT 5000000)
    INSERT INTO events SELECT x, x * 7919 % 100000 + 1, x * 31 % 1000, printf('%0200d', x) FROM n;
"""
LARGE_QUERIES = [
    "SELECT count(*) FROM events",
    "SELECT avg(size) FROM events WHERE user_id < 500",
    "SELECT id FROM events ORDER BY size DESC LIMIT 1",
    "SELECT body FROM events LIMIT 3",
    "SELECT body, count(*) FROM events GROUP BY size",
    "SELECT town, sum(size) FROM users JOIN events ON user_id = users.id GROUP BY town",
    "SELECT name FROM users WHERE town = 'Town 5'",
    "SELECT max(n) FROM (SELECT row_number() OVER (ORDER BY id) AS n FROM events)",
    "SELECT * FROM events",
]


def audit(questions: Path, databases: Path) -> Command:
    return [*GOLDLINE, "audit", questions, "--databases", databases, "--no-cache", "--json"]


def attestql(records: list[dict], databases: Path, work: Path) -> list[Command]:
    """It takes one database at a time, and questions in BIRD's form."""
    home = Path(sys.prefix, "attestql")
    if not (home / "bin" / "attestql").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([home / "bin" / "pip", "install", "--quiet", "attestql==0.4.*"], check=True)
    by_database = defaultdict(list)
    for number, record in enumerate(records):
        bird = {"question_id": number, "SQL": record["query"], "evidence": "", "difficulty": "simple"}
        by_database[record["db_id"]].append(bird | {key: record[key] for key in ("db_id", "question")})
    commands = []
    for name, questions in by_database.items():
        if (path := databases / name / f"{name}.sqlite").exists():
            (work / f"{name}.json").write_text(json.dumps(questions))
            flags = ["--engine", "sqlite", "--dsn", path, "--questions", work / f"{name}.json", "--out", work / name]
            commands.append([home / "bin" / "attestql", "audit", *flags])
    return commands


def on_a_large_database(work: Path) -> None:
    with closing(sqlite3.connect(path := work / "large.sqlite")) as connection:
        connection.executescript(LARGE_DATABASE)
    records = [{"question": sql, "db_id": "large", "query": sql} for sql in LARGE_QUERIES]
    (work / "large.json").write_text(json.dumps(records))
    result = measure(audit(work / "large.json", work))
    size, peak = path.stat().st_size / 1e9, result.bytes / 1e9
    print(f"{size:.2f} GB database: {result.seconds:.0f} s, peak memory {peak:.2f} GB (target: 1)")
    for sql, line in zip(LARGE_QUERIES, map(json.loads, result.output.splitlines()), strict=True):
        print(f"  {' '.join(finding['check'] for finding in line['findings']) or 'ok':24}{sql}")


def main(folder: str) -> None:
    spider = Path(folder).resolve()
    databases = spider / "database"
    dev, train = (json.loads((spider / name).read_text()) for name in ("dev.json", "train_spider.json"))
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        ours, theirs = in_turns([audit(spider / "dev.json", databases)], attestql(dev, databases, work))
        print(f"dev: goldline {ours:.2f} s, AttestQL {theirs:.2f} s: {theirs / ours:.1f} times as fast (target: 5)")
        (both := work / "all.json").write_text(
            json.dumps([{key: one[key] for key in ("question", "db_id", "query")} for one in train + dev])
        )
        ours, plain = in_turns([audit(both, databases)], [[sys.executable, "-c", PLAIN_LOOP, both, databases]])
        print(f"all: goldline {ours:.2f} s, plain loop {plain:.2f} s: {ours / plain:.1f} times as long (target: 8)")
        on_a_large_database(work)


if __name__ == "__main__":
    main(*sys.argv[1:])
