"""On generated databases and queries, against really storing the rows in other orders."""

import os
import random
import sqlite3
from contextlib import closing

import pytest

from goldline.gold.findings import Verdict
from tests.gold.proofs import answers_of, bag, findings_of

SEEDS = range(int(os.environ.get("GOLDLINE_SEEDS", "12")))
QUERIES, SHUFFLES = 30, 12


def tables(rng):
    def cell(*values):
        return rng.choice([*values, *values, None])

    return {
        "t (a INT, b INT, c TEXT)": [(cell(1, 2, 3), cell(1, 2, 3, 4), cell(*"xyz")) for _ in range(rng.randint(3, 7))],
        "u (a INT, d INT)": [(cell(1, 2, 3), cell(5, 6, 7)) for _ in range(rng.randint(2, 5))],
    }


def store(path, content):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        for table, rows in content.items():
            connection.execute(f"CREATE TABLE {table}")
            connection.executemany(f"INSERT INTO {table[0]} VALUES ({','.join('?' * len(rows[0]))})", rows)
        connection.commit()
    return path


def query(rng, nest=2):
    """A query with one column, called v."""
    joined = rng.random() < 0.3
    source = rng.choice(["t JOIN u ON t.a = u.a", "t LEFT JOIN u USING (a)"]) if joined else "t"

    def column():
        return rng.choice(["t.a", "b", "c", *["d"] * joined])

    def fold():
        return f"{rng.choice(['count', 'sum', 'min', 'max'])}({column()})"

    def cut(key):
        order = rng.choice(["", f" ORDER BY {key}", f" ORDER BY {key} DESC"])
        return order + rng.choice(["", " LIMIT 1", " LIMIT 2", " LIMIT 1 OFFSET 1", " LIMIT 2 OFFSET 2"])

    def either():
        return rng.choice([column, fold])()

    def inner():
        return query(rng, nest - 1)

    window = rng.choice(["row_number()", "rank()", f"lag({column()})", f"sum({column()})"])
    shapes = [
        lambda: f"SELECT {rng.choice(['', 'DISTINCT'])} {column()} AS v FROM {source}{cut(column())}",
        lambda: f"SELECT {either()} AS v FROM {source} GROUP BY {column()}{cut(either())}",
        lambda: f"SELECT {column()} || {fold()} AS v FROM {source}",
        lambda: f"SELECT {fold()} AS v FROM {source} GROUP BY {column()} HAVING {either()} > 1",
        lambda: f"SELECT group_concat({column()}) AS v FROM {source} GROUP BY {column()}",
        lambda: f"SELECT {column()} || {window} OVER (ORDER BY {column()}) AS v FROM {source}",
    ]
    nested = [
        lambda: f"SELECT {column()} AS v FROM {source} WHERE {column()} {rng.choice(['=', '>', 'IN'])} ({inner()})",
        lambda: f"SELECT {rng.choice(['v', 'sum(v)', 'max(v)'])} AS v FROM ({inner()}){cut('1')}",
        lambda: f"WITH w AS ({inner()}) SELECT count(*) AS v FROM w JOIN t ON v = b",
        lambda: f"SELECT v FROM ({inner()}) {rng.choice(['UNION', 'EXCEPT', 'UNION ALL'])} SELECT a FROM u{cut('1')}",
        lambda: f"SELECT (SELECT d FROM u WHERE u.a = t.a{cut(rng.choice(['d', 'd > 5']))}) AS v FROM t",
    ]
    return rng.choice(shapes + nested * bool(nest))()


@pytest.mark.parametrize("seed", SEEDS)
def test_whenever_shuffling_changes_the_answer_the_gold_is_dropped(tmp_path, seed):
    rng = random.Random(seed)
    content = tables(rng)
    database = store(tmp_path / "first.db", content)
    shuffled = [
        store(tmp_path / f"{n}.db", {table: rng.sample(rows, len(rows)) for table, rows in content.items()})
        for n in range(SHUFFLES)
    ]
    changed = 0
    for sql in (query(rng) for _ in range(QUERIES)):
        found = findings_of(database, sql).values()
        assert not {"error", "not-checked"} & {finding.check for finding in found}, sql
        if len({tuple(bag(answers_of(path, sql + ";")[0])) for path in (database, *shuffled)}) > 1:
            changed += 1
            assert any(finding.verdict != Verdict.SUSPECT for finding in found), sql
        for finding in (finding for finding in found if finding.verdict == Verdict.UNDETERMINED):
            one, other = answers_of(database, finding.proof)
            # A proof at the outer LIMIT sorts the rows itself, so another order of them shows nothing.
            at_the_outer_limit = "limit" in finding.check and "SELECT" not in finding.detail
            assert bag(one) != bag(other) if at_the_outer_limit else one != other, sql
    assert changed
