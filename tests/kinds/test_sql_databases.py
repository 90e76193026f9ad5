"""Where questions' databases come from: one file, misspelt names and scripts. Also the clock that queries see."""

import runpy

import pytest

import goldline
from goldline import InputError
from goldline.commands.export import export
from goldline.kinds.sql.kind import Sql
from goldline.loaders.prompts import prompt_table
from goldline.scoring.execution import ExecutionScorer
from goldline.training.evaluation.sql import load_held_out_questions
from tests.shop import Shop, ledger, make_database, outcomes, question, valid_questions

COUNT = "SELECT count(*) FROM orders"
PETS = "CREATE TABLE pets (name TEXT, age INT);"
FILLED = PETS + "INSERT INTO pets VALUES ('Rex', 3), ('Tom; the cat', 9), ('Bo', 12);"
OLD, LUCKY = "SELECT name FROM pets WHERE age > 5", "SELECT name FROM pets WHERE age > 6"
VISITS = (
    "CREATE TABLE visits (who TEXT, day TEXT); INSERT INTO visits VALUES ('Al', '2024-05-01'), ('Bo', '2024-05-09')"
)
RECENT = "SELECT who FROM visits WHERE day >= date('now', '-7 days')"


def list_findings(result):
    return [(finding["check"], finding["detail"]) for finding in result.findings.to_pylist()]


def test_with_one_file_no_record_needs_to_name_its_database(shop):
    records = [{"question": row["question"], "query": row["query"]} for row in valid_questions(range(40))]
    dataset = shop.build(records, sql={"databases": "databases/shop.sqlite"}, split={"validation": 0.2, "test": 0.2})
    assert all(dataset.manifest.rows[split] for split in ("train", "validation", "test"))
    assert set(dataset.rows("train")["database"].to_pylist()) == {"shop"}
    (new,) = Sql.prepare_prediction(dataset, shop.write("new.jsonl", [{"question": "How many?"}]), []).to_pylist()
    assert (new["database"], new["problem"]) == ("shop", None)


def test_one_file_serves_its_own_name_or_the_only_name(shop):
    file = shop.database.rename(shop.folder / "prod")
    for names, verdicts in [([None, "prod", "other"], ["ok", "ok", "unusable"]), (["shop"], ["ok"])]:
        records = [{"question": f"How many? {name}", "query": COUNT, "db": name} for name in names]
        assert goldline.audit(records, file, workers=1).questions["verdict"].to_pylist() == verdicts


def test_an_address_with_one_database_needs_no_column_either(postgres):
    address = postgres.create("CREATE TABLE visits (day date); INSERT INTO visits VALUES ('2024-05-09')")
    records = [{"Question": "When this week?", "SQL": "SELECT day FROM visits WHERE day > CURRENT_DATE - 7"}]
    assert goldline.audit(records, address, now="2024-05-10", workers=1).counts["ok"] == 1


def test_a_missing_column_or_a_wrong_file_says_what_to_give(shop):
    records = [{"question": "How many?", "query": COUNT}]
    for databases, message in [
        (shop.databases, "give its file or its full address"),
        (None, "`sql.databases` is missing"),
        (shop.folder / "typo.sqlite", "does not exist"),
    ]:
        with pytest.raises(InputError, match=message):
            goldline.audit(records, databases, workers=1)


def test_a_misspelt_database_gets_a_hint(shop):
    make_database(shop.databases / "warehouse" / "warehouse.db")
    records = [question(f"Count {name}", db_id=name, id=name) for name in ("shop", "Shop.sqlite", "warehuose", "zoo")]
    assert [detail for _, detail in list_findings(goldline.audit(records, shop.databases, workers=1))] == [
        'There is no database "Shop.sqlite". Did you mean "shop"?',
        'There is no database "warehuose". Did you mean "warehouse"?',
        'There is no database "zoo".',
    ]
    with pytest.raises(InputError, match='Did you mean "warehouse"'):
        goldline.audit(records[2:], shop.databases, workers=1)
    dataset = shop.build(records)
    assert 'Did you mean "shop"?' in ledger(dataset)["Shop.sqlite"]["detail"]
    assert any('Did you mean "warehouse"?' in warning for warning in dataset.warnings)


def scripted(row_id, script, sql=OLD):
    return {"id": row_id, "sql_prompt": f"Which pets are old, asks {row_id}?", "sql_context": script, "sql": sql}


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    """Return a dataset whose rows carry their databases."""
    train = [
        scripted("Ann", FILLED, "SELECT max(age) FROM pets"),
        scripted("other rows", PETS + "INSERT INTO pets VALUES ('Al', 7)"),
        scripted("broken", PETS + "INSERT INTO cats VALUES (1)", "SELECT age FROM pets"),
    ]
    test = [scripted("filled", FILLED), scripted("the schema alone", PETS, OLD + " AND name != 'Rex'")]
    return Shop(tmp_path_factory.mktemp("scripts")).build(train, test, sql={"databases": None, "test_suite": True})


def test_a_script_is_its_rows_database(scripts):
    assert list(outcomes(scripts).values()) == ["train", "leak", "broken-script", "test", "test"]
    assert "Statement 2 of the database's script fails in SQLite (no such table: cats)" in str(ledger(scripts))
    assert scripts.rows("train")["request"][0].as_py().startswith("CREATE TABLE pets (name text, age int);")


def test_predictions_on_scripts_are_judged_by_suites_even_if_there_are_no_rows(scripts):
    reward, scorer = goldline.SqlReward(scripts), ExecutionScorer(scripts)
    held_out = load_held_out_questions(scripts, "test")
    for row, asked in zip(prompt_table(scripts, "test").to_pylist(), held_out, strict=True):
        replies = [row["gold_sql"].replace("age > 5", "5 < age"), row["gold_sql"].replace("> 5", ">= 5")]
        assert [reward.score(sql, row["database"], row["gold"]) for sql in replies] == [1, 0]
        assert [scorer.score(asked, scorer.get_gold_answer(asked), sql).test_suite for sql in replies] == [True, False]
    records = [scripted(f"q{number}", script) for number, script in enumerate([FILLED, FILLED, PETS, PETS])]
    (system,) = goldline.score(records, [OLD, LUCKY] * 2, workers=1).systems
    assert [mark.verdict for mark in system.marks] == ["right", "lucky", "right", "lucky"]


def test_a_schema_of_varchar_columns_can_judge_numbers_and_groups():
    golds = [
        "SELECT avg(mpg) FROM cars WHERE year < 1980",
        "SELECT maker FROM makers GROUP BY maker HAVING count(*) > 2",
    ]
    script = "CREATE TABLE cars (mpg VARCHAR, year VARCHAR); CREATE TABLE makers (maker VARCHAR)"
    records = [scripted(f"q{number}", script, gold) for number, gold in enumerate(golds * 2)]
    near_misses = [golds[0].replace("<", "<="), golds[1].replace(">", ">=")]
    (system,) = goldline.score(records, golds + near_misses, workers=1).systems
    assert [mark.verdict for mark in system.marks] == ["right", "right", "lucky", "lucky"]


def test_the_verl_export_has_the_scripts_databases(scripts, tmp_path):
    export(scripts, "verl", tmp_path / "out")
    reward = runpy.run_path(str(tmp_path / "out" / "reward.py"))["reward"]
    row = prompt_table(scripts, "test").to_pylist()[0]
    assert [reward.score(sql, row["database"], row["gold"]) for sql in (OLD, LUCKY)] == [1, 0]


def test_a_new_question_brings_its_own_script(scripts, shop):
    path = shop.write("new.jsonl", [{"question": "Who came?", "context": script} for script in (VISITS, "CREATE")])
    new, broken = Sql.prepare_prediction(scripts, path, []).to_pylist()
    assert "fails in SQLite" in broken["problem"]
    assert "CREATE TABLE visits" in scripts.tokenizer().decode(new["prompt_ids"])


def test_without_a_suite_a_script_with_no_rows_is_dropped(shop):
    dataset = shop.build([scripted("a", FILLED), scripted("b", PETS, LUCKY)], sql={"databases": None})
    assert outcomes(dataset) == {"a": "train", "b": "no-rows"}


def test_the_clock_is_stored_and_used_by_later_scorers(shop):
    file = make_database(shop.folder / "visits.db", VISITS)
    records = [{"id": "recent", "question": "Who came this week?", "query": RECENT}]
    train = [{"question": "Who came?", "query": "SELECT who FROM visits"}]
    unset = shop.build(
        train, [*records, {"question": "When?", "query": "SELECT day FROM visits"}], sql={"databases": "visits.db"}
    )
    assert "`now`" in ledger(unset)["recent"]["detail"]
    assert any("1 row: the gold reads the clock" in warning for warning in unset.warnings)

    dataset = shop.build(train, records, sql={"databases": "visits.db", "now": "2024-05-10"})
    (row,) = prompt_table(dataset, "test").to_pylist()
    replies = [RECENT, "SELECT who FROM visits WHERE day < CURRENT_DATE"]
    assert [goldline.SqlReward(dataset).score(sql, "visits", row["gold"]) for sql in replies] == [1, 0]
    for now, verdict in [("2024-05-10T14:30:00+02:00", "right"), ("2024-06-01", "unscorable"), (None, "unscorable")]:
        assert goldline.score(records, [RECENT], file, now=now, workers=1).systems[0].marks[0].verdict == verdict
    with pytest.raises(InputError, match="not a date or a time"):
        shop.build(train, sql={"now": "10/05/2024"})
