import json
from collections import Counter

import pytest

from goldline.commands.audit import audit_file
from goldline.gold.findings import DEFAULT_DROP
from goldline.gold.sandbox import Limits
from goldline.progress import SILENT
from tests.gold.proofs import answers_of, bag

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def audits(spider):
    return {
        name: audit_file(spider / name, spider / "database", {}, list(DEFAULT_DROP), Limits(), None, 1, SILENT)
        for name in ("dev.json", "train_spider.json")
    }


def test_dev_agrees_with_the_reference(spider, audits):
    reference = json.loads((spider / "dev_reference.json").read_text())
    pairs = list(zip(reference, audits["dev.json"].questions.to_pylist(), strict=True))
    assert [want for want, got in pairs if want["gold"] != "sound" and got["verdict"] not in DEFAULT_DROP] == []
    assert sum(want["difficulty"] == got["difficulty"] for want, got in pairs) >= 1025
    assert sum(got["verdict"] == "suspect" for _, got in pairs) <= 0.15 * len(pairs)


def test_the_counts_that_a_plain_script_finds(audits):
    checks = Counter(check for audit in audits.values() for check in audit.findings["check"].to_pylist())
    assert [checks[name] for name in ("missing-database", "error", "empty", "null-answer")] == [158, 3, 303, 14]
    assert checks["tie-at-limit"] >= 42 + 235


def test_every_undetermined_proof_shows_two_answers_in_plain_sqlite(spider, audits):
    proven = 0
    for audit in audits.values():
        for finding in audit.findings.to_pylist():
            if finding["verdict"] == "undetermined":
                name, sql = (audit.questions[key][finding["row"]].as_py() for key in ("database", "gold_sql"))
                one, other = answers_of(spider / "database" / name / f"{name}.sqlite", finding["proof"])
                order_counts = finding["check"] == "order-dependent" and "order by" in sql.lower()
                assert one != other if order_counts else bag(one) != bag(other), sql
                proven += 1
    assert proven >= 42 + 6 + 235
