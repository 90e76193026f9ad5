"""The audit of the Spider dataset, compared with independent reference results."""

import json
from collections import Counter

import pytest

from goldline.commands.audit import audit
from goldline.schemas.findings import DEFAULT_DROP
from tests.gold.proofs import as_multiset, run_script

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def audits(spider):
    return {
        name: audit(spider / name, spider / "database", workers=1, cache=False)
        for name in ("dev.json", "train_spider.json")
    }


def test_dev_agrees_with_the_reference(spider, audits):
    reference = json.loads((spider / "dev_reference.json").read_text())
    pairs = list(zip(reference, audits["dev.json"].questions.to_pylist(), strict=True))
    missed = [
        expected for expected, actual in pairs if expected["gold"] != "sound" and actual["verdict"] not in DEFAULT_DROP
    ]
    assert missed == []
    assert sum(expected["difficulty"] == actual["difficulty"] for expected, actual in pairs) >= 1025
    assert sum(actual["verdict"] == "suspect" for _, actual in pairs) <= 0.15 * len(pairs)


def test_finding_counts_match_those_of_an_independent_script(audits):
    checks = Counter(check for result in audits.values() for check in result.findings["check"].to_pylist())
    assert [checks[name] for name in ("missing-database", "error", "empty", "null-answer")] == [158, 3, 303, 14]
    assert checks["tie-at-limit"] >= 42 + 235


def test_every_undetermined_proof_shows_two_answers_in_plain_sqlite(spider, audits):
    proven = 0
    for result in audits.values():
        for finding in result.findings.to_pylist():
            if finding["verdict"] == "undetermined":
                name, sql = (result.questions[key][finding["position"]].as_py() for key in ("database", "gold_sql"))
                first, second = run_script(spider / "database" / name / f"{name}.sqlite", finding["proof"])
                order_matters = finding["check"] == "order-dependent" and "order by" in sql.lower()
                if order_matters:
                    assert first != second, sql
                else:
                    assert as_multiset(first) != as_multiset(second), sql
                proven += 1
    assert proven >= 42 + 6 + 235
