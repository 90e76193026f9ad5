"""Test suites in a build, and the rewards that they give to lucky, tied and empty answers."""

import json
import pickle
import runpy
import sys

import pyarrow.parquet as pq
import pytest

import goldline
from goldline.commands.export import export
from goldline.gold.suites.generation import SuiteGenerator
from goldline.report.pages import write_report
from tests.shop import Shop, invoke_cli, ledger, make_database, outcomes, question

ADULTS = "SELECT name FROM customers WHERE age > 25"
LUCKY_ADULTS = "SELECT name FROM customers WHERE age > 21"
BY_AGE = "SELECT id, name FROM customers ORDER BY age DESC"
OLDEST = f"{BY_AGE} LIMIT 1"
OTHER_OLDEST = "SELECT name, id FROM customers ORDER BY age DESC, id DESC LIMIT 1"
ALL_OLDEST = "SELECT id, name FROM customers WHERE age = (SELECT max(age) FROM customers)"
ORDERS_OF_OLDEST = "SELECT total FROM orders WHERE customer_id = (SELECT id FROM customers ORDER BY age DESC{} LIMIT 1)"
GOLDS = {
    "adults": ADULTS,
    "tied": OLDEST,
    "inner-tie": ORDERS_OF_OLDEST.format(""),
    "empty": "SELECT name FROM customers WHERE age > 50",
    "null": "SELECT max(total) FROM orders WHERE size > 7",
    "zero": "SELECT count(*) FROM orders WHERE size > 9",
    "no-table": "SELECT 1 + 1",
    "never": "SELECT id FROM orders WHERE size > 5 AND size < 3",
    "misspelled": "SELECT age FROM customers WHERE town = 'elm'",
    "unordered": "SELECT town FROM customers LIMIT 1",
}
SETTINGS = {"test_suite": True, "keep_with_suite": True, "drop": ["unusable", "undetermined", "zero-count"]}
CASES = [
    ("adults", "SELECT c.name FROM customers AS c WHERE NOT c.age <= 25", 1),
    ("adults", LUCKY_ADULTS, 0),
    ("adults", "SELECT name FROM customers WHERE age >= 25", 0),
    ("tied", f"{BY_AGE}, id LIMIT 1", 1),
    ("tied", OTHER_OLDEST, 1),
    ("tied", ALL_OLDEST, 1),
    ("tied", f"{BY_AGE} LIMIT 2", 0),
    ("tied", "SELECT id, name FROM customers WHERE id = 2", 0),
    ("tied", "SELECT id, name FROM customers WHERE id = 3", 0),
    ("inner-tie", ORDERS_OF_OLDEST.format(", id"), 1),
    ("inner-tie", ORDERS_OF_OLDEST.format(", id DESC"), 1),
    ("inner-tie", "SELECT total FROM orders WHERE customer_id = 1", 0),
    ("empty", "SELECT name FROM customers WHERE 50 < age", 1),
    ("empty", "SELECT name FROM customers WHERE age > 500", 0),
    ("empty", "SELECT name FROM customers WHERE 0", 0),
    ("empty", "SELECT name FROM customers WHERE age > 30", 0),
    ("null", "SELECT max(o.total) FROM orders o WHERE 7 < size", 1),
    ("null", "SELECT max(total) FROM orders WHERE size > 700", 0),
    ("zero", "SELECT count(id) FROM orders WHERE 9 < size", 1),
    ("zero", "SELECT count(*) FROM orders WHERE id < 0", 0),
    ("no-table", "SELECT 2", 1),
]


def make_records():
    return [question(f"{name}?", sql, id=name, test_suite="mine") for name, sql in GOLDS.items()]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return Shop(tmp_path_factory.mktemp("shop")).build(make_records(), sql=SETTINGS)


def test_the_option_keeps_only_what_a_suite_can_judge_and_says_so(dataset):
    dropped = {"never": "empty", "misspelled": "empty", "unordered": "limit-without-order"}
    assert outcomes(dataset) == dict.fromkeys(GOLDS, "train") | dropped
    assert dataset.manifest.notes == {"kept-with-suite": 5, "no-suite": 1}
    details = {name: entry["detail"] for name, entry in ledger(dataset).items()}
    assert details["tied"] == "kept-with-suite: its test suite judges it, despite tie-at-limit"
    assert details["no-table"] == "no-suite: The gold reads no table."


def test_stored_golds_gold_sql_and_the_verl_export_give_the_same_rewards(dataset, tmp_path):
    stored = {row["row_id"]: row["gold"] for row in goldline.prompt_dataset(dataset)}
    export(dataset, "verl", tmp_path / "out")
    score = runpy.run_path(str(tmp_path / "out/reward.py"))["compute_score"]
    exported = {row["extra_info"]["row_id"]: row for row in pq.read_table(tmp_path / "out/train.parquet").to_pylist()}
    reward = goldline.SqlReward(dataset)
    for name, reply, expected in CASES:
        row = exported[name]
        rewards = [
            *reward([reply, reply], ["shop", "shop"], [stored[name], GOLDS[name]]),
            score(row["data_source"], reply, row["reward_model"]["ground_truth"], row["extra_info"]),
        ]
        assert rewards == [expected] * 3, reply


def test_suites_need_sqlglot_only_for_gold_sql_and_can_be_turned_off(dataset, monkeypatch):
    stored = goldline.prompt_dataset(dataset)[0]["gold"]
    monkeypatch.setitem(sys.modules, "sqlglot", None)
    assert goldline.SqlReward(dataset).score(LUCKY_ADULTS, "shop", stored) == 0
    with pytest.raises(goldline.InputError, match="needs sqlglot"):
        goldline.SqlReward(dataset).score(ADULTS, "shop", ADULTS)
    plain = pickle.loads(pickle.dumps(goldline.SqlReward(dataset, test_suite=False)))
    assert [plain.score(LUCKY_ADULTS, "shop", gold) for gold in (stored, ADULTS)] == [1, 1]


@pytest.mark.parametrize(
    ("cutoff", "right", "wrong"),
    [
        # By size, the orders are 1, then 2, 3 and 5, which tie, and then 4.
        ("LIMIT 2", [(1, 2), (1, 5)], [(2, 1), (2, 3), (1, 4), (1,), (1, 2, 3, 5)]),
        ("LIMIT 3;", [(1, 5, 2), (1, 3, 5)], [(1, 2, 2), (2, 3, 5)]),
        ("LIMIT 1 OFFSET 1 + 1", [(2,), (3,), (5,)], [(1,), (4,)]),
        ("LIMIT 3, 2", [(2, 4), (5, 4)], [(4, 5), (2, 3), (1, 4)]),
        ("LIMIT -1 OFFSET 2", [(5, 2, 4)], [(2, 3, 5)]),
        ("LIMIT 4", [(1, 5, 3, 2)], [(1, 2, 3, 4)]),
    ],
)
def test_any_choice_of_tied_rows_scores_without_a_suite(shop, cutoff, right, wrong):
    reward = goldline.SqlReward(shop.databases, test_suite=False)
    for ids in right + wrong:
        reply = " UNION ALL ".join(f"SELECT total + 1e-17, id FROM orders WHERE id = {number}" for number in ids)
        assert reward.score(reply, "shop", f"SELECT id, total FROM orders ORDER BY size {cutoff}") == (ids in right)


def test_a_query_that_no_suite_can_run_does_not_pass_for_a_tie_in_a_subquery(shop):
    make_database(shop.database, "CREATE VIRTUAL TABLE notes USING fts5(body); INSERT INTO notes VALUES ('late')")
    replies = ["SELECT body FROM notes", ORDERS_OF_OLDEST.format(", id DESC")]
    assert goldline.SqlReward(shop.databases)(replies, ["shop"] * 2, [GOLDS["inner-tie"]] * 2) == [0, 1]


def test_a_tied_gold_that_a_reviewer_keeps_rewards_either_row(shop):
    shop.write("fixes.jsonl", [{"id": "tied", "decision": "keep"}])
    dataset = shop.build(
        [question("Oldest?", OLDEST, id="tied", test_suite="mine")], sql={"corrections": "fixes.jsonl"}
    )
    (row,) = goldline.prompt_dataset(dataset)
    replies = [f"{BY_AGE}, id LIMIT 1", OTHER_OLDEST, ALL_OLDEST]
    assert goldline.SqlReward(dataset)(replies, ["shop"] * 3, [row["gold"]] * 3) == [1, 1, 0]
    assert ["test_suite", "mine"] in map(str.split, invoke_cli("why", shop.dataset, "tied").splitlines())


def test_a_tie_alone_causes_no_other_finding_and_an_empty_copy_costs_no_good_question(shop):
    records = [
        question("Oldest?", f"{BY_AGE}, id LIMIT 1", id="first"),
        question("Oldest?", OLDEST, id="tied", gold_answer=[[2, "Bo"]]),
        question("Oldest?", f"{BY_AGE}, id LIMIT 1", id="again"),
        question("Adults?", ADULTS, id="good"),
        question("Adults?", GOLDS["empty"], id="empty"),
    ]
    findings = shop.build(records, sql=SETTINGS).findings().to_pylist()
    assert [(finding["row_id"], finding["check"]) for finding in findings] == [
        ("tied", "tie-at-limit"),
        ("empty", "empty"),
        ("empty", "conflicting-gold"),
    ]


def test_survivors_are_reported_and_the_users_column_is_kept(dataset, tmp_path):
    rows = dataset.rows("train").to_pylist()
    assert {row["test_suite_"] for row in rows} == {"mine"}
    suites = {row["row_id"]: json.loads(row["test_suite"]) for row in rows}
    survivors = sum(len(suite["survivors"]) for suite in suites.values())
    totals = json.loads(invoke_cli("show", dataset.address, "--json"))["test_suites"]
    assert (totals["with_suite"], totals["without_suite"], totals["survivors"]) == (6, 1, survivors)
    write_report(dataset, None, tmp_path / "report.html")
    for text in (invoke_cli("show", dataset.address), (tmp_path / "report.html").read_text()):
        mutants = f"Of {totals['mutants']} mutants of the gold queries, {survivors} survive"
        assert f"test suite: 6. Without one: 1. {mutants}" in " ".join(text.split())

    name = max(suites, key=lambda name: len(suites[name]["survivors"]))
    text = invoke_cli("why", dataset.address, name)
    assert suites[name]["survivors"][0] in text
    assert "gold_rows" not in text


def test_a_rebuild_takes_its_suites_from_the_cache(shop, monkeypatch):
    records = make_records()[:1]
    first = shop.build(records, sql={"test_suite": True})
    monkeypatch.delattr(SuiteGenerator, "generate")
    second = shop.build([*records, question("Grown-ups?", ADULTS)], sql={"test_suite": True})
    assert second.rows("train")["test_suite"].to_pylist() == first.rows("train")["test_suite"].to_pylist() * 2


def test_keeping_with_suites_that_are_off_is_an_error(shop):
    with pytest.raises(goldline.InputError, match="keep_with_suite needs test suites"):
        shop.build(make_records(), sql={"keep_with_suite": True})


def test_suites_are_counted_when_they_hold_bytes_that_are_not_utf8_and_infinities(tmp_path):
    shop = Shop(tmp_path)
    script = """
        CREATE TABLE notes (id INTEGER PRIMARY KEY, body TEXT, size REAL);
        INSERT INTO notes VALUES (1, CAST(x'ff' AS TEXT), 1), (2, CAST(x'fe' AS TEXT), 5), (3, CAST(x'fd' AS TEXT), 9);
    """
    make_database(shop.database, script)
    gold = "SELECT body, 1e999, CAST(x'ff' AS TEXT) FROM notes WHERE size > 2"
    dataset = shop.build([question("Which notes are large?", gold)], sql={"test_suite": True})
    [stored] = dataset.rows("train")["test_suite"].to_pylist()
    assert "\\udcff" in stored
    assert "Infinity" in stored
    suite = json.loads(stored)
    assert json.loads(invoke_cli("show", dataset.address, "--json"))["test_suites"] == {
        "with_suite": 1,
        "without_suite": 0,
        "mutants": suite["mutant_count"],
        "survivors": len(suite["survivors"]),
        "with_survivors": int(bool(suite["survivors"])),
    }


def test_show_counts_suites_without_reading_the_ledger_the_findings_or_the_dropped_rows(shop):
    dataset = shop.build([question("Adults?", ADULTS), question("Nobody?", GOLDS["empty"])], sql={"test_suite": True})
    for path in [*dataset.paths("ledger"), *dataset.paths("findings"), *dataset.paths("rows", "dropped")]:
        path.unlink()
    totals = json.loads(invoke_cli("show", dataset.address, "--json"))["test_suites"]
    assert (totals["with_suite"], totals["without_suite"]) == (1, 0)
