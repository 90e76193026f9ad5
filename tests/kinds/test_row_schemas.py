"""Each check of the pandera row schemas, with a bad row and the exact ledger entry that it gets."""

import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pandera.pyarrow import Column, DataFrameSchema

import goldline
from goldline.kinds.sql.questions import choose_fields, make_fields_with_default, read_question_file
from goldline.kinds.validation import find_failures
from goldline.schemas.rows.checks import fact_is_true, row_check
from goldline.schemas.rows.sql import record_schema
from tests.corpus import documents
from tests.decisions import QUESTIONS, build_decisions, decision
from tests.shop import question, valid_questions
from tests.traces import build_traces, reply, user

CHAT = [user("Hi."), reply("Hello.")]


def list_drops(dataset):
    """Return the stage, reason and detail of each dropped row, in the order of the records."""
    entries = dataset.ledger().to_pylist()
    return [(entry["stage"], entry["reason"], entry["detail"]) for entry in entries if entry["reason"]]


def test_sql_checks_are_the_same_in_a_build_and_without_a_recipe(shop):
    records = [
        *valid_questions([0]),
        question(" \u200b"),
        {"question": "Where?", "query": "SELECT 1"},
        {"Question_Text": ["a"], "db_id": "shop", "query": "SELECT 1"},
        question("Why?", evidence={"a": 1}),
    ]
    details = [
        "question is missing or blank [column: question, check: not_nullable]",
        "database is missing or blank [column: database, check: not_nullable]",
        '"Question_Text" holds a list or an object, not text [column: question, check: is_not_nested]',
        '"evidence" holds a list or an object, not text [column: evidence, check: is_not_nested]',
    ]
    assert list_drops(shop.build(records)) == [("validate", "invalid", detail) for detail in details]
    assert read_question_file(shop.folder / "train.jsonl")["problem"].to_pylist() == [None, *details]


def test_bytes_that_are_not_utf8_name_their_column(corpus):
    pq.write_table(pa.table({"content": ["café".encode(), b"caf\xe9"]}), corpus.folder / "bytes.parquet")
    detail = """"content" has bytes that aren't UTF-8; save the file as UTF-8 [column: text, check: is_utf8]"""
    assert list_drops(corpus.build(sources=["bytes.parquet"])) == [("validate", "invalid", detail)]


def test_text_checks(corpus):
    corpus.build(documents([1])).save_tokenizer(corpus.folder / "tokenizer")
    records = [
        {"input_ids": [5, 299]},
        {"id": "neither"},
        {"input_ids": [5, -1]},
        {"input_ids": [0.5] * 30},
        {"input_ids": [400, 300, 7]},
    ]
    not_ids = "input_ids is not a list of whole numbers from 0: {} [column: input_ids, check: is_token_id_list]"
    assert list_drops(corpus.build(records, tokenizer={"name": "./tokenizer"})) == [
        ("validate", "invalid", "text is missing [column: text, check: has_text_or_ids]"),
        ("validate", "invalid", not_ids.format("[5,-1]")),
        ("validate", "invalid", not_ids.format("[0.5,0.5,0.5,0.5,0.5,0.5,0.5,0.5,0.5,0.5...")),
        (
            "filter",
            "invalid",
            "input_ids has the id 400, but the tokenizer's last id is 299 [column: input_ids, check: is_in_vocabulary]",
        ),
    ]


def test_trace_checks(tmp_path):
    records = [
        {"messages": CHAT},
        {"reward": 1},
        {"messages": CHAT, "reward": "$high"},
        {"messages": CHAT, "reward": "inf"},
        {"messages": "Hello,\nyou"},
        {"messages": [user("Hi."), {"role": "narrator", "content": "Later."}]},
        {"messages": json.dumps([user("\ud83d"), reply("Hm.")])},
        {"messages": json.dumps([{"role": "\ud83d"}])},
        {"messages": [user("Hi.")]},
        {"messages": CHAT, "tools": {"a": 1}},
        {"messages": CHAT, "tools": json.dumps(["\ud83d"])},
    ]
    half_pair = "holds half of a surrogate pair, which is not valid text"
    bad_role = 'Turn {} has the role "{}", not system, user, assistant or tool. [column: turns, check: is_well_formed]'
    assert list_drops(build_traces(tmp_path, records)) == [
        ("validate", "invalid", "turns is missing or blank [column: turns, check: not_nullable]"),
        ("filter", "invalid", "reward is not a number: $high [column: reward, check: is_finite_number]"),
        ("filter", "invalid", "reward is not a number: inf [column: reward, check: is_finite_number]"),
        ("filter", "invalid", "turns is not a list in JSON: Hello, you [column: turns, check: is_json_list]"),
        ("filter", "malformed", bad_role.format(1, "narrator")),
        ("filter", "malformed", f"Turn 0 {half_pair}. [column: turns, check: is_well_formed]"),
        ("filter", "malformed", bad_role.format(0, "\\ud83d")),
        ("filter", "malformed", "It has no assistant turn. [column: turns, check: has_assistant_turn]"),
        ("filter", "invalid", 'tools is not a list in JSON: {"a":1} [column: tools, check: is_json_list]'),
        ("filter", "invalid", f"tools {half_pair} [column: tools, check: has_no_half_surrogate]"),
    ]


def test_a_trace_with_several_faults_gets_the_reason_of_the_first(tmp_path):
    records = [
        {"messages": CHAT, "reward": 1},
        {"messages": [7], "reward": "high"},
        {"messages": [7], "tools": "none"},
        {"messages": [user("Hi.")], "tools": "none"},
        {"messages": [user("Hi.")], "reward": 0},
    ]
    drops = list_drops(build_traces(tmp_path, records, traces={"min_reward": 1}))
    assert [reason for _, reason, _ in drops] == ["invalid", "malformed", "invalid", "malformed"]


def test_decision_checks(tmp_path):
    records = [
        decision(0),
        decision(1, state=" "),
        decision(2, questions=None),
        decision(3, questions="{broken"),
        decision(4, gold=["red"]),
        decision(5, questions=QUESTIONS | {"odd": {"type": "noul"}}),
        decision(6, gold={"warm": {"probabilities": {"true": "très"}}}),
        decision(7, state=json.dumps({"a": "\ud83d"})),
        decision(8, questions=json.dumps(QUESTIONS | {"odd": {"type": "noul", "instructions": "\ud83d"}})),
    ]
    not_object = "{0} is not an object in JSON, keyed by question name: {1} [column: {0}, check: is_json_object]"
    half_pair = (
        "{0} holds half of a surrogate pair, which is not valid text [column: {0}, check: has_no_half_surrogate]"
    )
    assert list_drops(build_decisions(tmp_path, records)) == [
        ("validate", "invalid", "state is missing or blank [column: state, check: not_nullable]"),
        ("validate", "invalid", "questions is missing or blank [column: questions, check: not_nullable]"),
        ("filter", "invalid", not_object.format("questions", "{broken")),
        ("filter", "invalid", not_object.format("gold", '["red"]')),
        (
            "filter",
            "bad-question",
            'Question "odd" has no instructions. [column: questions, check: questions_are_valid]',
        ),
        (
            "filter",
            "bad-gold",
            'Question "warm" gives "true" the probability "très", which is not from 0 to 1. '
            "[column: gold, check: gold_is_valid]",
        ),
        ("filter", "invalid", half_pair.format("state")),
        ("filter", "invalid", half_pair.format("questions")),
    ]


def test_plain_table_checks(tmp_path):
    records = [
        {"a": "A", "b": "B", "votes": {"yes": 1, "no": 2}},
        {"votes": {"yes": 1}},
        {"votes": {"yes": 0}},
        {"a": "C", "votes": json.dumps({"\ud83d": 1})},
    ]
    assert list_drops(build_decisions(tmp_path, records, decisions={"state": ["a", "b"], "votes": "votes"})) == [
        ("filter", "invalid", "state is missing or blank [column: state, check: not_nullable]"),
        (
            "filter",
            "bad-gold",
            'Question "label" needs vote counts by label: 0 or more, and not all 0. '
            "[column: gold, check: gold_is_valid]",
        ),
        (
            "filter",
            "invalid",
            "gold holds half of a surrogate pair, which is not valid text [column: gold, check: has_no_half_surrogate]",
        ),
    ]


def test_each_failure_is_matched_to_its_row_across_chunks():
    is_even = row_check("is_even", fact_is_true("is_even"), "$value is odd", reason="odd")
    chunk = pa.table({"n": ["1", "2", None, "3"], "n:is_even": [False, True, None, False]})
    failures = find_failures(pa.concat_tables([chunk, chunk])[1:], DataFrameSchema({"n": Column(pa.string(), is_even)}))
    assert failures.reasons.to_pylist() == [None, "invalid", "odd", "odd", None, "invalid", "odd"]
    assert [detail.split()[0] for detail in failures.details.drop_null().to_pylist()] == ["n", "3", "1", "n", "3"]


def test_a_check_that_raises_is_an_error_and_not_a_dropped_row():
    broken = row_check("broken", fact_is_true("never_recorded"), "Bad.")
    with pytest.raises(Exception, match="never_recorded"):
        find_failures(pa.table({"n": ["1"]}), DataFrameSchema({"n": Column(pa.string(), broken)}))


def test_turning_pandera_off_does_not_let_bad_rows_through(shop):
    from pandera.config import config_context

    path = shop.write("questions.jsonl", [question(" ")])
    with config_context(validation_enabled=False, validation_depth="SCHEMA_ONLY"):
        assert read_question_file(path)["problem"].null_count == 0


def test_a_file_of_questions_is_only_spared_the_checks_that_look_at_facts_and_required_values():
    """`read_question_file` skips pandera if `may_fail_default_schema` is false, so a new check must change that."""
    fields = [*choose_fields([]), *make_fields_with_default(None)]
    columns = record_schema(field.name for field in fields).columns
    assert {check.name for column in columns.values() for check in column.checks} == {"is_utf8", "is_not_nested"}
    assert {name for name in columns if not columns[name].nullable} <= {f.name for f in fields if f.required}


def test_an_up_to_date_build_does_not_import_pandera(shop):
    corrections = shop.write("fixes.jsonl", [{"id": "q1", "decision": "drop"}])
    recipe = shop.recipe(valid_questions(range(3)), sql={"corrections": corrections.name})
    goldline.build(recipe)
    code = "import goldline, sys; goldline.build(sys.argv[1]); print('pandera' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, recipe], text=True).strip() == "False"
