"""`goldline diff` lists the rows that differ between two versions."""

import json

import pytest

from goldline import GateError
from goldline.commands.diff import diff_versions
from tests.corpus import documents, prose
from tests.shop import invoke_cli, question, run_cli, valid_questions


def test_diff_lists_added_removed_changed_dropped_and_restored_rows(corpus):
    before = corpus.build([*documents(range(5)), {"id": "back", "text": ""}], documents([9]))
    train = [
        *documents([0, 1, 7]),
        {"id": "d2", "text": prose(2), "year": 1},
        {"id": "back", "text": "b"},
        {"id": "new", "text": ""},
    ]
    after = corpus.build([*train, {"id": "d4", "text": prose(44)}], [*documents([9]), {"id": "t", "text": prose(0)}])
    diff = diff_versions(before, after, None)
    assert [(row["change"], row["row_id"]) for row in diff.rows] == [
        *(("added", name) for name in ("t", "d7", "new")),
        ("removed", "d3"),
        *(("changed", name) for name in ("back", "d2", "d4")),
        ("newly_dropped", "d0"),
        ("restored", "back"),
        ("crossed", "t"),
    ]
    assert diff.reasons == {"added": {"too-short": 1}, "newly_dropped": {"leak": 1}}
    assert not any(diff_versions(after, after, 0).counts.values())
    output = run_cli("diff", corpus.dataset).stdout
    assert (
        "1 newly dropped (dropped: 1 leak)\n  train.jsonl:d0  train -> dropped  leak: Also in test, as test.jsonl:t"
        in output
    )
    assert json.loads(run_cli("diff", before.address, after.address, "--json").stdout)["counts"] == diff.counts


def test_a_correction_is_one_changed_row_and_is_listed_once(shop):
    records = [*valid_questions([1, 2]), question("Broken?", "SELECT nothing FROM orders", id="broken")]
    before = shop.build(records)
    for row_id, counts in (("q1", {"changed": 1}), ("broken", {"changed": 1, "restored": 1})):
        shop.write("fixes.jsonl", [{"id": row_id, "gold_sql": "SELECT count(*) + 9 FROM orders"}])
        after = shop.build(records, sql={"corrections": "fixes.jsonl"})
        assert {change: n for change, n in diff_versions(before, after, 9).counts.items() if n} == counts
        assert invoke_cli("diff", before.address, after.address).count(f"train.jsonl:{row_id}") == 1


def test_one_version_is_compared_with_the_previous_latest_and_not_with_a_held_one(corpus):
    first = corpus.build(documents(range(3)))
    with pytest.raises(GateError) as held:
        corpus.build(documents(range(2)), gates={"min_rows": 3})
    corpus.build(documents(range(4)))
    for address in (corpus.dataset, held.value.address):
        assert json.loads(invoke_cli("diff", address, "--json"))["before"] == first.version
