"""The checks on the ledger, rows, findings and token files. Each test makes a kind or a stage misbehave."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from goldline.engine import marks
from goldline.kinds.protocol import Checked
from goldline.kinds.registry import get_kind
from goldline.schemas.tables import LEDGER, TARGETS
from goldline.tasks.publish import output_files
from goldline.tasks.publish.table_checks import TableCheckError, check_table
from goldline.tasks.validate import stage as validate_stage
from tests.corpus import documents
from tests.shop import question, valid_questions


def with_second_value(column, value):
    values = column.to_pylist()
    values[1] = value
    return pa.chunked_array([values], column.type)


def assert_nothing_is_published(corpus, message, records=3):
    with pytest.raises(TableCheckError, match=f"(?s){message}.*Nothing was published"):
        corpus.build(documents(range(records)))
    assert not list(corpus.dataset.rglob("*.json")) + list(corpus.dataset.rglob("*.parquet"))


@pytest.mark.parametrize(
    ("changes", "check"),
    [
        ({"row_id": None}, "row_id, check: not_nullable"),
        ({"source": None}, "source, check: not_nullable"),
        ({"position": None}, "position, check: not_nullable"),
        ({"position": 0}, "position, check: is_unique_in_source"),
        ({"fate": "dev"}, "fate, check: is_allowed"),
        ({"reason": "leak"}, "reason, check: is_null_if_kept"),
        ({"fate": "dropped", "stage": "split", "detail": "Why."}, "reason, check: is_set_if_dropped"),
        ({"fate": "dropped", "reason": "leak", "detail": "Why."}, "stage, check: is_set_if_dropped"),
        ({"split": "dev"}, "split, check: is_allowed"),
        ({"split": "test"}, "split, check: is_fate_if_kept"),
        ({"token_count": 0}, "token_count, check: has_tokens_if_kept"),
        ({"targets": []}, "targets, check: has_targets_if_kept"),
        ({"record_hash": None}, "record_hash, check: not_nullable"),
    ],
)
def test_an_inconsistent_row_is_named_with_its_check(corpus, monkeypatch, changes, check):
    read_final_rows = output_files._read_final_rows

    def read_damaged_rows(shard):
        rows = read_final_rows(shard)
        return marks.with_columns(rows, **{name: with_second_value(rows[name], new) for name, new in changes.items()})

    monkeypatch.setattr(output_files, "_read_final_rows", read_damaged_rows)
    assert_nothing_is_published(corpus, rf"in 1 of 3 rows.*\[column: {check}\]")


def patch_encode(monkeypatch, damage):
    kind = get_kind("text")
    encode = kind.encode
    monkeypatch.setattr(kind, "encode", lambda *arguments: damage(encode(*arguments)))


@pytest.mark.parametrize(("start", "stop"), [(0, 10_000), (-1, 2), (3, 2), (0, None)])
def test_a_kind_whose_targets_are_outside_the_tokens_publishes_nothing(corpus, monkeypatch, start, stop):
    def damage(encoded):
        targets = with_second_value(encoded.rows["targets"].cast(TARGETS), [{"start": start, "stop": stop}])
        return replace(encoded, rows=marks.with_columns(encoded.rows, targets=targets))

    patch_encode(monkeypatch, damage)
    assert_nothing_is_published(corpus, r"train.jsonl position 1 \(id d1\).*spans_are_inside_tokens")


@pytest.mark.parametrize(("token", "check"), [(None, "token_count_sum"), (70_000, "ids_fit_type")])
def test_a_kind_whose_tokens_cannot_be_stored_publishes_nothing(corpus, monkeypatch, token, check):
    def damage(encoded):
        ids = encoded.ids.cast(pa.list_(pa.uint32()))
        return replace(encoded, ids=with_second_value(ids, [token, *ids[1].as_py()]))

    patch_encode(monkeypatch, damage)
    assert_nothing_is_published(corpus, check)


def test_shards_that_overlap_publish_nothing(corpus, monkeypatch, small_shards):
    assemble = validate_stage._assemble_shards

    def start_all_at_zero(*arguments):
        return [
            replace(shard, segments=(shard.segments[0]._replace(first_position=0),)) for shard in assemble(*arguments)
        ]

    monkeypatch.setattr(validate_stage, "_assemble_shards", start_all_at_zero)
    assert_nothing_is_published(corpus, "is_unique_in_source", records=100)


@pytest.mark.parametrize("table", ["rows", "findings"])
def test_an_unknown_verdict_publishes_nothing(shop, monkeypatch, table):
    kind = get_kind("sql")
    judge = kind.judge

    def judge_badly(*arguments):
        tables = vars(judge(*arguments)).copy()
        tables[table] = marks.with_columns(tables[table], verdict=pc.utf8_upper(tables[table]["verdict"]))
        return Checked(**tables)

    monkeypatch.setattr(kind, "judge", judge_badly)
    with pytest.raises(TableCheckError, match=rf'(?s)The {table} table.*verdict is "UNUSABLE"'):
        shop.build([*valid_questions(range(2)), question("Broken?", "SELECT nothing FROM nowhere")])


def test_a_users_own_column_called_verdict_may_hold_anything(corpus):
    assert corpus.build([{"text": "Some words.", "verdict": "guilty"}]).rows("train")["verdict"][0].as_py() == "guilty"


def test_a_column_of_the_wrong_type_is_refused():
    ledger = LEDGER.empty_table()
    check_table("ledger", ledger)
    with pytest.raises(TableCheckError, match="column 'position' to have type Int64"):
        check_table("ledger", marks.with_columns(ledger, position=pa.array([], pa.int32())))
