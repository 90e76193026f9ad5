"""Time the audit against AttestQL and against a loop that runs each gold query once, and then on a 1 GB database.

    python -m benchmarks.audit SPIDER_FOLDER

Each comparison runs the two programs alternately, as whole processes and with Goldline's cache off, and reports
the median times. The first run installs AttestQL into .venv/attestql, or into $ATTESTQL_VENV.
"""

import json
import os
import sqlite3
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from benchmarks.processes import GOLDLINE, Command, measure, time_alternately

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


def make_audit_command(questions: Path, databases: Path | str) -> Command:
    return [*GOLDLINE, "audit", questions, "--databases", databases, "--no-cache", "--json"]


def make_attestql_commands(records: list[dict], flags_by_database: dict[str, Command], scratch: Path) -> list[Command]:
    """Return one AttestQL command for each database, with that database's questions converted to BIRD's format.

    `flags_by_database` say where each database is. A command writes its results to the folder `scratch / name`.
    """
    venv = Path(os.environ.get("ATTESTQL_VENV") or Path(sys.prefix, "attestql"))
    if not (venv / "bin" / "attestql").exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([venv / "bin" / "pip", "install", "--quiet", "attestql==0.4.*"], check=True)
    by_database = defaultdict(list)
    for number, record in enumerate(records):
        bird_fields = {"question_id": number, "SQL": record["query"], "evidence": "", "difficulty": "simple"}
        by_database[record["db_id"]].append(bird_fields | {key: record[key] for key in ("db_id", "question")})
    commands = []
    for name, questions in by_database.items():
        if name in flags_by_database:
            (scratch / f"{name}.json").write_text(json.dumps(questions))
            flags = [*flags_by_database[name], "--questions", scratch / f"{name}.json", "--out", scratch / name]
            commands.append([venv / "bin" / "attestql", "audit", *flags])
    return commands


def measure_large_database(scratch: Path) -> None:
    """Print the audit's time, peak memory and findings on a generated 1 GB database."""
    path = scratch / "large.sqlite"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(LARGE_DATABASE)
    records = [{"question": sql, "db_id": "large", "query": sql} for sql in LARGE_QUERIES]
    (scratch / "large.json").write_text(json.dumps(records))
    result = measure(make_audit_command(scratch / "large.json", scratch))
    size, peak = path.stat().st_size / 1e9, result.bytes / 1e9
    print(f"{size:.2f} GB database: {result.seconds:.0f} s, peak memory {peak:.2f} GB (target: 1)")
    for sql, line in zip(LARGE_QUERIES, map(json.loads, result.output.splitlines()), strict=True):
        print(f"  {' '.join(finding['check'] for finding in line['findings']) or 'ok':24}{sql}")


def compare_with_attestql(spider: Path, scratch: Path) -> None:
    """Print the times of Goldline and AttestQL on Spider's dev set."""
    questions, databases = spider / "dev.json", spider / "database"
    flags = {path.stem: ["--engine", "sqlite", "--dsn", path] for path in databases.glob("*/*.sqlite")}
    attestql_commands = make_attestql_commands(json.loads(questions.read_text()), flags, scratch)
    goldline, attestql = time_alternately([make_audit_command(questions, databases)], attestql_commands)
    speedup = attestql / goldline
    print(f"dev: goldline {goldline:.2f} s, AttestQL {attestql:.2f} s: {speedup:.1f} times as fast (target: 5)")


def compare_with_plain_loop(spider: Path, scratch: Path) -> None:
    """Print the times of the audit and of running each gold query once, on Spider's train and dev sets."""
    records = [
        {key: record[key] for key in ("question", "db_id", "query")}
        for name in ("train_spider.json", "dev.json")
        for record in json.loads((spider / name).read_text())
    ]
    questions, databases = scratch / "all.json", spider / "database"
    questions.write_text(json.dumps(records))
    loop_command = [sys.executable, "-c", PLAIN_LOOP, questions, databases]
    goldline, loop = time_alternately([make_audit_command(questions, databases)], [loop_command])
    print(f"all: goldline {goldline:.2f} s, plain loop {loop:.2f} s: {goldline / loop:.1f} times as long (target: 8)")


def main(spider_folder: str) -> None:
    spider = Path(spider_folder).resolve()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        compare_with_attestql(spider, scratch)
        compare_with_plain_loop(spider, scratch)
        measure_large_database(scratch)


if __name__ == "__main__":
    main(*sys.argv[1:])
