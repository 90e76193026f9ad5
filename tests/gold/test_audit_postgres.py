"""Auditing many questions on a server, in batches and with workers that were started early."""

import pyarrow as pa
import pytest

import goldline
from goldline.commands.audit import json_records
from goldline.engine.pool import ProcessPool
from goldline.gold.audit import audit_questions
from goldline.gold.engines.database import Database
from goldline.gold.engines.postgres.snapshots import Snapshots
from goldline.gold.sandbox import Limits

SCRIPT = "CREATE TABLE t AS SELECT generate_series(1, 10) AS n"


@pytest.fixture(scope="module")
def address(postgres):
    return postgres.create(SCRIPT)


def test_every_question_gets_its_own_result_when_this_process_shares_the_work(address):
    names = [f"copy{number}" for number in range(5)]
    golds = [f"SELECT max(n) + {number} FROM t" for number in range(5)]
    questions = pa.table({"database": names, "gold_sql": golds, "gold_answer": ["10", "11", "12", "0", "14"]})
    with Snapshots() as snapshots, ProcessPool(2) as pool:
        pool.start(caller_works=True)
        locations = snapshots.take_all([Database.from_reference(address).location] * 5, workers=2)
        databases = dict(zip(names, map(Database, locations), strict=True))
        findings = audit_questions(questions, databases, Limits(), started_pool=pool).findings
    assert findings.select(["row", "check"]).to_pylist() == [{"row": 3, "check": "answer-mismatch"}]


def test_a_table_that_is_truncated_during_a_batch_stops_it(postgres):
    address = postgres.create(SCRIPT)
    with (
        Snapshots() as snapshots,
        Database(snapshots.take(Database.from_reference(address).location)).open() as sandbox,
    ):
        postgres.execute(address, "TRUNCATE t")
        with pytest.raises(OSError, match="truncated"), sandbox.batch():
            assert sandbox.run("SELECT count(*) FROM t").rows == ((0,),)


def test_the_json_of_a_question_names_the_checks_that_do_not_apply(address, shop):
    questions = [{"question": "How many?", "query": "SELECT 1"}]
    (on_postgres,) = json_records(goldline.audit(questions, address, cache=False))
    (on_sqlite,) = json_records(goldline.audit(questions, shop.database, cache=False))
    assert list(on_postgres["not_applicable"]) == ["scalar-subquery"]
    assert "not_applicable" not in on_sqlite
