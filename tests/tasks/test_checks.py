"""The recipe's `checks`: rules for columns, and a pandera schema in a Python file."""

import json
import pickle
import random
import subprocess
import sys

import pytest

import goldline
from goldline import InputError
from goldline.config.user_code import load_object
from goldline.progress import SILENT
from goldline.tasks.plan import make_plan
from goldline.tasks.publish.freshness import find_unchanged_version
from tests.corpus import prose
from tests.shop import valid_questions

SCHEMA = {"schema": "rules.py:schema"}
both_libraries = pytest.mark.parametrize("library", ["pandas", "pyarrow"])


def records(**columns):
    """Return documents d0, d1, ... with these values in their own columns."""
    rows = zip(*columns.values(), strict=True)
    return [{"id": f"d{n}", "text": prose(n), **dict(zip(columns, row, strict=True))} for n, row in enumerate(rows)]


def invalid(dataset):
    """Return the detail of each invalid row, by its id."""
    return {line["row_id"]: line["detail"] for line in dataset.ledger().to_pylist() if line["reason"] == "invalid"}


def failed_checks(dataset):
    return {row_id: detail.rpartition("check: ")[2][:-1] for row_id, detail in invalid(dataset).items()}


def write_schema(corpus, library, code):
    imports = (
        "from __future__ import annotations\nimport pyarrow.compute as pc\n"
        f"from pandera.{library} import Check, Column, DataFrameModel, DataFrameSchema, Field\n"
    )
    (corpus.folder / "rules.py").write_text(imports + code)


@pytest.mark.parametrize(
    ("rules", "passing", "failing"),
    [
        ({"type": "int"}, [1, "007", " +2 ", 3.0, None, ""], {1.5: "type", "x": "type", 2**63: "type", True: "type"}),
        ({"type": "float"}, [1, "-.5", "+1e3", "2."], {"n/a": "type", "nan": "type", "1e999": "type"}),
        ({"type": "bool"}, [True, "False", 0, "yes"], {2: "type"}),
        ({"min": 0, "max": 1}, [0, "0.5", 1, None], {-0.1: "min", "10": "max", "high": "type"}),
        ({"type": "int", "min": 0.5, "max": 1e30}, [1, 2**62 + 1], {0: "min"}),
        ({"allowed": ["en", "$x", 1, 2.5]}, ["en", "$x", "1", 1.0, "2.50", None], {"EN": "allowed", 2: "allowed"}),
        ({"allowed": [True]}, [True, "TRUE"], {False: "allowed"}),
        ({"pattern": "a+|b$"}, ["aa", "b", None], {"ab": "pattern", "ca": "pattern"}),
        ({"required": True}, [0, False], {None: "required", " ": "required"}),
    ],
)
def test_each_rule_drops_only_the_values_that_break_it(corpus, rules, passing, failing):
    dataset = corpus.build(records(Value=[*passing, *failing]), checks={"columns": {"vALUE": rules}})
    assert failed_checks(dataset) == {f"d{n}": check for n, check in enumerate(failing.values(), len(passing))}
    assert dataset.manifest.rows["train"] == len(passing)


def test_a_csv_is_checked_by_value_and_the_detail_names_column_check_and_value(corpus):
    (corpus.folder / "a.csv").write_text("id,text,score\na,One text,9\nb,Another one,10.5\nc,A third,\n")
    dataset = corpus.build(sources="a.csv", checks={"columns": {"score": {"max": 10}}})
    assert invalid(dataset) == {"b": "score is 10.5, which is above the maximum of 10 [column: score, check: max]"}
    assert dataset.rows("train")["score"][0].as_py() == "9"


def test_a_field_is_checked_under_any_of_its_names(shop):
    questions = valid_questions(range(2))
    dataset = shop.build(questions, checks={"columns": {"db_id": {"allowed": "shop"}, "id": {"pattern": "q0"}}})
    assert failed_checks(dataset) == {"q1": "pattern"}


def test_too_many_failures_stop_the_build_unless_where_drops_them(corpus):
    rows, checks = records(score=[1] * 5 + [7] * 11), {"columns": {"score": {"max": 1}}}
    with pytest.raises(InputError, match=r"(?s)11 invalid records in 16.*max_invalid.*position 5: score is 7"):
        corpus.build(rows, checks=checks)
    assert corpus.build(rows, checks=checks, where="score < 7").manifest.reasons == {"where": 11}
    with pytest.raises(InputError, match=r"(?s)14 invalid records in 16.*check: unique"):
        corpus.build(rows, checks={"columns": {"score": {"unique": True}}})


def test_a_held_out_row_that_fails_a_check_still_guards_against_leaks(corpus):
    test = [{"id": "bad", "text": prose(0), "score": 9}, {"id": "good", "text": prose("other")}]
    dataset = corpus.build(records(score=[1, 1]), test, checks={"columns": {"score": {"max": 1}}})
    leak = dataset.ledger().to_pylist()[0]
    assert (leak["reason"], leak["detail"]) == ("leak", "Also in test, as test.jsonl:bad (itself dropped: invalid)")


def test_unique_keeps_the_same_rows_whatever_the_order_and_sharding(corpus, monkeypatch):
    rows = records(url=[f"u{n % 40}" for n in range(120)] + [None, None])
    test = [{"id": "held", "text": prose("held"), "url": "u0"}]
    keys = {"checks": {"columns": {"url": {"unique": True}}}, "max_invalid": 1}
    dropped = invalid(corpus.build(rows, test, **keys))
    assert len(dropped) == 81
    assert dropped["d0"] == 'url is "u0", as it is in test.jsonl:held [column: url, check: unique]'

    monkeypatch.setattr("goldline.sources.chunks.boundaries.MAX_SHARD_BYTES", 8000)
    monkeypatch.setattr("goldline.engine.shuffle.PARTITION_ROWS", 30)
    random.Random(0).shuffle(rows)
    assert invalid(corpus.build(rows, test, **keys)) == dropped


def test_a_row_that_is_dropped_anyway_displaces_no_other(corpus):
    rows = [{"text": " " * n, "url": "u"} for n in range(1, 9)] + records(url=["u"])
    assert corpus.build(rows, checks={"columns": {"url": {"unique": True}}}).manifest.reasons == {"too-short": 8}


@pytest.mark.parametrize(
    ("checks", "message"),
    [
        ("columns:\n    scroe: {min: 0}", ':6: no record has a column "scroe". Did you mean "score"'),
        ("columns:\n    input_ids: {unique: true}", ':6: no record has a column "input_ids"'),
        ("columns:\n    score:\n      requierd: true", ':7: unknown key "requierd". Did you mean "required"'),
        ("shema: a.py:b", ':5: unknown key "shema". Did you mean "schema"'),
        ("columns:\n    score:\n      max: 1\n      min: 2", ":8: .*min is 2, which is above max, 1"),
        ("columns:\n    score: {pattern: '(a'}", ":6: .*not a regular expression"),
        ("columns:\n    score: {type: str, max: 3}", ":6: .*max is for numbers"),
        ("columns:\n    score: {type: decimal}", ":6: .*can't be 'decimal'"),
        ("columns:\n    score: {allowed: [[1]]}", ":6: .*allowed may list only"),
        ("columns:\n    score: float", ":6: .*must hold keys and values, such as {type"),
        ("schema: rules.py", ":5: .*FILE.py:NAME"),
        ("schema: absent.py:schema", ":5: .*no such Python file"),
    ],
)
def test_a_mistake_in_the_checks_is_reported_with_its_line(corpus, checks, message):
    corpus.write("a.jsonl", records(score=[1]))
    recipe = corpus.folder / "recipe.yaml"
    recipe.write_text(f"name: a\nkind: text\nsources: a.jsonl\nchecks:\n  {checks}\n")
    with pytest.raises(InputError, match=message):
        goldline.build(recipe, workers=1)


def test_checks_are_in_the_settings_only_if_there_are_some_and_can_be_overridden(corpus):
    recipe = corpus.recipe(records(score=[0.2, 0.7]), checks={})
    assert "checks" not in goldline.build(recipe).manifest.settings
    dataset = goldline.build(recipe, overrides={"checks.columns.score.min": 0.5})
    assert dataset.manifest.settings["checks"] == {"columns": {"score": {"min": 0.5}}, "schema": None}
    assert failed_checks(dataset) == {"d0": "min"}


@both_libraries
@pytest.mark.parametrize(
    "code",
    [
        "schema = DataFrameSchema({'Stars': Column(int, Check.ge(1, n_failure_cases=1), coerce=True),"
        " 'note': Column(str, nullable=True), 'absent': Column(int, required=False)},"
        " strict=True, drop_invalid_rows=True)",
        "class schema(DataFrameModel):\n  Stars: int = Field(ge=1)\n  note: str = Field(nullable=True)",
    ],
    ids=["schema", "model"],
)
def test_a_schema_drops_the_failing_rows_and_changes_no_value(corpus, library, code):
    write_schema(corpus, library, code)
    dataset = corpus.build(records(stars=["05", "many", 0, None, -1, 3], note=[None] * 5 + ["a"]), checks=SCHEMA)
    minimum = "which fails greater_than_or_equal_to(1) [column: Stars, check: greater_than_or_equal_to]"
    assert invalid(dataset) == {
        "d1": 'Stars is "many", which is not a whole number [column: Stars, check: dtype]',
        "d2": f"Stars is 0, {minimum}",
        "d3": "Stars is missing or blank [column: Stars, check: not_nullable]",
        "d4": f"Stars is -1, {minimum}",
    }
    assert dataset.rows("train")["stars"].to_pylist() == ["05", "3"]


@pytest.mark.parametrize(
    ("library", "check"),
    [("pandas", "df.low <= df.high"), ("pyarrow", "pc.less_equal(df.table['low'], df.table['high'])")],
)
def test_a_check_can_compare_the_columns_of_a_row(corpus, library, check):
    write_schema(corpus, library, f"schema = DataFrameSchema(checks=Check(lambda df: {check}, name='ordered'))")
    dataset = corpus.build(records(low=[1, 5, 2], high=[2, 2, 2]), checks=SCHEMA)
    assert invalid(dataset) == {"d1": "The row fails ordered [check: ordered]"}


def test_a_pandas_schema_can_have_dates_patterns_of_names_and_element_wise_checks(corpus):
    day = "Column('datetime64[ns]', Check(lambda day: day.dt.year >= 2020, name='recent'))"
    count = "Column('uint8', Check(lambda n: n % 2 == 0, element_wise=True, name='even'), regex=True, nullable=True)"
    write_schema(corpus, "pandas", f"schema = DataFrameSchema({{'day': {day}, 'n_.+': {count}}})")
    days = ["2021-01-01", "2019-05-05T10:00:00Z", "soon", "2022-01-01", "2022-01-01"]
    dataset = corpus.build(records(day=days, n_a=[None, 2, 2, 3, 2], n_b=[2, 2, 2, 2, 300]), checks=SCHEMA)
    assert failed_checks(dataset) == {"d1": "recent", "d2": "dtype", "d3": "even", "d4": "dtype"}


@both_libraries
@pytest.mark.parametrize(
    ("arguments", "kept"), [("{'a': Column(int, unique=True)}", 10), ("{'a': Column(int)}, unique=['a', 'b']", 30)]
)
def test_unique_in_a_schema_holds_across_shards(corpus, small_shards, library, arguments, kept):
    write_schema(corpus, library, f"schema = DataFrameSchema({arguments})")
    rows = records(a=[n % 10 if n < 50 else f"{n % 10}.0" for n in range(100)], b=[n % 3 for n in range(100)])
    assert corpus.build(rows, checks=SCHEMA, max_invalid=1).manifest.reasons == {"invalid": 100 - kept}


@both_libraries
@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("schema = DataFrameSchema({'scroe': Column(int)})", 'no record has a column "scroe". Did you mean "score"'),
        ("schema = DataFrameSchema({'text': Column(str)}, strict=True)", "strict, but the records also have: score"),
        ("schema = DataFrameSchema(checks=Check(lambda df: False))", "fails for a table as a whole"),
        ("schema = DataFrameSchema({'score': Column(int, Check(lambda s: False))})", "fails for a table as a whole"),
        ("schema = DataFrameSchema({'score': Column(int, Check(lambda s: 1 / 0))})", "raises ZeroDivisionError"),
        ("schema = DataFrameSchema({'text': Column(checks=Check.ge(0))})", "give it a type in the schema"),
        ("schema = 1", "is not a DataFrameSchema"),
        ("shcema = 1", 'there is no "schema" in rules.py. Did you mean "shcema"'),
        ("schema = (", "loading rules.py fails with SyntaxError"),
    ],
)
def test_a_failure_that_is_about_no_row_is_an_error(corpus, library, code, message):
    write_schema(corpus, library, code)
    with pytest.raises(InputError, match=rf"recipe.yaml:\d+: .*{message}"):
        corpus.build(records(score=[1]), checks=SCHEMA)


@pytest.mark.parametrize("check", ["~s.duplicated()", "s > s.mean()"])
def test_a_check_that_compares_rows_is_refused(corpus, check):
    write_schema(corpus, "pandas", f"schema = DataFrameSchema({{'score': Column(int, Check(lambda s: {check}))}})")
    with pytest.raises(InputError, match="depends on the other rows"):
        corpus.build(records(score=[1, 1, 7]), checks=SCHEMA)


def test_editing_the_schema_is_noticed_and_its_path_is_not_recorded(corpus):
    code = "schema = DataFrameSchema({'score': Column(int, Check.le(%d))})"
    write_schema(corpus, "pandas", code % 1)
    recipe = corpus.recipe(records(score=[1, 2, 3]), checks=SCHEMA)
    first = goldline.build(recipe)
    assert "rules.py" not in json.dumps(first.manifest.settings)
    assert find_unchanged_version(make_plan(recipe), SILENT).version == first.version
    write_schema(corpus, "pandas", code % 2)
    assert find_unchanged_version(make_plan(recipe), SILENT) is None
    assert (list(invalid(first)), list(invalid(goldline.build(recipe)))) == (["d1", "d2"], ["d2"])


def test_a_schema_in_a_module_works_in_worker_processes(corpus, monkeypatch):
    write_schema(corpus, "pandas", "class schema(DataFrameModel):\n  score: int = Field(le=1)")
    monkeypatch.syspath_prepend(corpus.folder)
    test = [{"id": "held", "text": prose("held"), "score": 0}]
    dataset = corpus.build(records(score=[1, 2]), test, checks={"schema": "rules:schema"}, workers=2)
    assert list(invalid(dataset)) == ["d1"]


def test_the_plan_carries_the_schema_to_a_worker_that_cannot_see_its_file(corpus):
    write_schema(corpus, "pyarrow", "schema = DataFrameSchema({'score': Column(int)})")
    plan = make_plan(corpus.recipe(records(score=[1]), checks=SCHEMA))
    (corpus.folder / "rules.py").unlink()
    worker = (
        f"import pickle, sys; from {load_object.__module__} import load_object;"
        "print(*load_object(pickle.load(sys.stdin.buffer).checks_code).columns)"
    )
    assert subprocess.check_output([sys.executable, "-c", worker], input=pickle.dumps(plan)).strip() == b"score"


def test_a_check_on_a_mapped_column_is_told_the_fields_name(corpus):
    corpus.write("train.jsonl", [{"body": prose(1)}])
    sources = [{"path": "train.jsonl", "columns": {"text": "body"}}]
    with pytest.raises(InputError, match='"body" is read as the field text'):
        corpus.build(sources=sources, checks={"columns": {"body": {"required": True}}})
