"""The audit starts worker processes only when there is enough work for them."""

import goldline
from goldline.engine.pool import ProcessPool
from goldline.gold import audit
from tests.shop import question, valid_questions


def test_a_short_audit_starts_no_worker_and_a_long_one_gives_the_same_result(shop, monkeypatch):
    records = [question("Oldest?", "SELECT name FROM oldest"), *valid_questions(range(5))]
    starts, start = [], ProcessPool.start
    monkeypatch.setattr(ProcessPool, "start", lambda pool: starts.append(start(pool)))
    monkeypatch.setattr(audit, "_MAX_QUERIES_PER_JOB", 1)
    in_process = goldline.audit(records, shop.databases, workers=2, cache=False)
    assert not starts

    monkeypatch.setattr(audit, "_MIN_SECONDS_TO_ESTIMATE", 0)
    monkeypatch.setattr(audit, "_MIN_SECONDS_FOR_WORKERS", 0)
    assert goldline.audit(records, shop.databases, workers=2, cache=False) == in_process
    assert starts
