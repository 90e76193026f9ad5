"""Compare the audit with AttestQL on Defog's PostgreSQL questions: their times, and what each finds.

    python -m benchmarks.audit_postgres DEFOG_FOLDER [ROUNDS]

The folder has `questions/*.csv` from defog-ai/sql-eval, and `databases/NAME/NAME.sql` from defog-ai/defog-data. They
are loaded into a server that this starts, so PostgreSQL's programs must be installed. AttestQL takes one gold for each
question, so both programs get the first. They run alternately, as whole processes and with Goldline's cache off.

Then Goldline audits all the golds of the files as they are, and each of its proofs is run in psql.
"""

import csv
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.audit import make_attestql_commands, make_audit_command
from benchmarks.processes import ROUNDS, Command, measure, time_alternately
from goldline.gold.alternatives import expand_gold
from tests.postgres import PostgresServer, find_programs

# AttestQL shuffles tables by copying them, so it gets a role that may write to one schema.
ATTESTQL_ROLE = "CREATE ROLE attestql LOGIN IN ROLE reader"
SCRATCH_SCHEMA = "CREATE SCHEMA scratch AUTHORIZATION attestql"
ATTESTQL_LINE = re.compile(r"^q(\d+) .*?(ERROR)? +smells=(\S+)", re.MULTILINE)


def read_records(file: Path) -> list[dict[str, str]]:
    with file.open(newline="") as lines:
        return list(csv.DictReader(lines))


def load_databases(server: PostgresServer, defog: Path) -> dict[str, Command]:
    """Load each database, and return the flags with which AttestQL finds it."""
    server.execute(server.address("postgres"), ATTESTQL_ROLE)
    flags: dict[str, Command] = {}
    for script in sorted(defog.glob("databases/*/*.sql")):
        server.execute(server.create(script.read_text(), script.stem), SCRATCH_SCHEMA)
        dsn = f"host=127.0.0.1 port={server.port} user=attestql dbname={script.stem}"
        flags[script.stem] = ["--engine", "postgresql", "--dsn", dsn, "--scratch-schema", "scratch"]
    return flags


def compare_findings(goldline: Command, attestql: list[Command]) -> None:
    """Print how many questions get each pair of results."""
    theirs = {
        int(number): error or smells
        for command in attestql
        for number, error, smells in ATTESTQL_LINE.findall(measure(command).output)
    }
    pairs = Counter(
        (",".join(finding["check"] for finding in line["findings"]) or "none", theirs[line["position"]])
        for line in map(json.loads, measure(goldline).output.splitlines())
    )
    print(f"{'questions':>9}  {'goldline':24}AttestQL")
    for (checks, smells), count in pairs.most_common():
        print(f"{count:9}  {checks:24}{smells}")


def run_proofs(server: PostgresServer, file: Path, now: Command) -> None:
    """Audit one of Defog's files, run each proof and suggestion in psql, and print the findings."""
    lines = measure([*make_audit_command(file, server.address()), *now]).output.splitlines()
    verdicts: Counter[str] = Counter()
    for record, line in zip(read_records(file), map(json.loads, lines), strict=True):
        verdicts[line["verdict"]] += 1
        for finding in line["findings"]:
            try:
                server.psql(server.address(record["db_name"]), f"{finding['proof']}\n{finding['suggestion'] or ''}")
                outcome = "the proof runs"
            except subprocess.CalledProcessError as error:
                outcome = f"THE PROOF FAILS: {error.stderr}"
            print(f"  {finding['check']} ({outcome}): {record['question']}")
    print(f"{file.name}: {dict(verdicts)}")


def main(defog_folder: str, rounds: int | str = ROUNDS) -> None:
    defog = Path(defog_folder).resolve()
    files = sorted(defog.glob("questions/*.csv"))
    records = [
        {"db_id": record["db_name"], "question": record["question"], "query": expand_gold(record["query"])[0]}
        for file in files
        for record in read_records(file)
    ]
    with PostgresServer(find_programs()) as server, tempfile.TemporaryDirectory() as folder:
        attestql = make_attestql_commands(records, load_databases(server, defog), Path(folder))
        # The scripts insert dates that are relative to the day on which they are run.
        now = ["--now", datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S")]
        questions = Path(folder, "questions.json")
        questions.write_text(json.dumps(records))
        goldline = [*make_audit_command(questions, server.address()), *now]
        compare_findings(goldline, attestql)
        for file in files:
            run_proofs(server, file, now)
        if int(rounds):
            ours, theirs = time_alternately([goldline], attestql, rounds=int(rounds))
            print(f"goldline {ours:.2f} s, AttestQL {theirs:.2f} s: {theirs / ours:.1f} times as fast (target: 5)")


if __name__ == "__main__":
    main(*sys.argv[1:])
