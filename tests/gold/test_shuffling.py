"""Compare the audit with brute force: store random tables in shuffled orders, and run random queries on each.

Set GOLDLINE_SEEDS to try more seeds.
"""

import os
import random
import sqlite3
from contextlib import closing

import pytest

from goldline.schemas.findings import Verdict
from tests.gold.proofs import as_multiset, audit_query, run_script

SEEDS = range(int(os.environ.get("GOLDLINE_SEEDS", "12")))
QUERIES_PER_SEED = 30
SHUFFLES_PER_SEED = 12


def make_tables(rng):
    """Return the rows of two tiny tables, by table definition. They have few distinct values, so ties are common."""

    def cell(*values):
        return rng.choice([*values, *values, None])

    return {
        "t (a INT, b INT, c TEXT)": [(cell(1, 2, 3), cell(1, 2, 3, 4), cell(*"xyz")) for _ in range(rng.randint(3, 7))],
        "u (a INT, d INT)": [(cell(1, 2, 3), cell(5, 6, 7)) for _ in range(rng.randint(2, 5))],
    }


def write_database(path, tables):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        for table, rows in tables.items():
            connection.execute(f"CREATE TABLE {table}")
            connection.executemany(f"INSERT INTO {table[0]} VALUES ({','.join('?' * len(rows[0]))})", rows)
        connection.commit()
    return path


def make_query(rng, max_depth=2):
    """Return a random query with one output column, which is called v."""
    joined = rng.random() < 0.3
    from_sql = rng.choice(["t JOIN u ON t.a = u.a", "t LEFT JOIN u USING (a)"]) if joined else "t"

    columns = ["t.a", "b", "c", "d"] if joined else ["t.a", "b", "c"]

    def column():
        return rng.choice(columns)

    def aggregate():
        return f"{rng.choice(['count', 'sum', 'min', 'max'])}({column()})"

    def order_limit(key):
        order = rng.choice(["", f" ORDER BY {key}", f" ORDER BY {key} DESC"])
        return order + rng.choice(["", " LIMIT 1", " LIMIT 2", " LIMIT 1 OFFSET 1", " LIMIT 2 OFFSET 2"])

    def value():
        return rng.choice([column, aggregate])()

    def subquery():
        return make_query(rng, max_depth - 1)

    window = rng.choice(["row_number()", "rank()", f"lag({column()})", f"sum({column()})"])
    flat = [
        lambda: f"SELECT {rng.choice(['', 'DISTINCT'])} {column()} AS v FROM {from_sql}{order_limit(column())}",
        lambda: f"SELECT {value()} AS v FROM {from_sql} GROUP BY {column()}{order_limit(value())}",
        lambda: f"SELECT {column()} || {aggregate()} AS v FROM {from_sql}",
        lambda: f"SELECT {aggregate()} AS v FROM {from_sql} GROUP BY {column()} HAVING {value()} > 1",
        lambda: f"SELECT group_concat({column()}) AS v FROM {from_sql} GROUP BY {column()}",
        lambda: f"SELECT {column()} || {window} OVER (ORDER BY {column()}) AS v FROM {from_sql}",
    ]
    nested = [
        lambda: (
            f"SELECT {column()} AS v FROM {from_sql} WHERE {column()} {rng.choice(['=', '>', 'IN'])} ({subquery()})"
        ),
        lambda: f"SELECT {rng.choice(['v', 'sum(v)', 'max(v)'])} AS v FROM ({subquery()}){order_limit('1')}",
        lambda: f"WITH w AS ({subquery()}) SELECT count(*) AS v FROM w JOIN t ON v = b",
        lambda: (
            f"SELECT v FROM ({subquery()}) {rng.choice(['UNION', 'EXCEPT', 'UNION ALL'])}"
            f" SELECT a FROM u{order_limit('1')}"
        ),
        lambda: f"SELECT (SELECT d FROM u WHERE u.a = t.a{order_limit(rng.choice(['d', 'd > 5']))}) AS v FROM t",
    ]
    return rng.choice(flat + nested if max_depth else flat)()


@pytest.mark.parametrize("seed", SEEDS)
def test_whenever_shuffling_changes_the_answer_the_gold_is_dropped(tmp_path, seed):
    rng = random.Random(seed)
    tables = make_tables(rng)
    database = write_database(tmp_path / "first.db", tables)
    shuffled = [
        write_database(tmp_path / f"{n}.db", {table: rng.sample(rows, len(rows)) for table, rows in tables.items()})
        for n in range(SHUFFLES_PER_SEED)
    ]
    order_dependent_count = 0
    for sql in (make_query(rng) for _ in range(QUERIES_PER_SEED)):
        findings = audit_query(database, sql).values()
        assert not {"error", "not-checked"} & {finding.check for finding in findings}, sql
        if len({tuple(as_multiset(run_script(path, sql + ";")[0])) for path in (database, *shuffled)}) > 1:
            order_dependent_count += 1
            assert any(finding.verdict != Verdict.SUSPECT for finding in findings), sql
        for finding in (finding for finding in findings if finding.verdict == Verdict.UNDETERMINED):
            first, second = run_script(database, finding.proof)
            # A proof at the outer LIMIT adds its own sort keys, so a different order alone would prove nothing.
            at_the_outer_limit = "limit" in finding.check and "SELECT" not in finding.detail
            if at_the_outer_limit:
                assert as_multiset(first) != as_multiset(second), sql
            else:
                assert first != second, sql
    assert order_dependent_count
