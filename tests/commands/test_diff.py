"""`goldline diff` lists the rows that differ between two versions."""

import json

from goldline.commands.diff import diff_versions
from tests.corpus import documents, prose
from tests.shop import run_cli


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
    ]
    assert diff.reasons == {"added": {"too-short": 1}, "newly_dropped": {"leak": 1}}
    assert not any(diff_versions(after, after, 0).counts.values())
    output = run_cli("diff", corpus.dataset).stdout
    assert (
        "1 newly dropped (dropped: 1 leak)\n  train.jsonl:d0  train -> dropped  leak: Also in test, as test.jsonl:t"
        in output
    )
    assert json.loads(run_cli("diff", before.address, after.address, "--json").stdout)["counts"] == diff.counts
