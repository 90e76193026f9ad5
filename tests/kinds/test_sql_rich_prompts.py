"""Descriptions, matching values, a row's own columns and reasoning, in a build and in `predict`."""

import json

import pytest

from goldline.errors import InputError
from goldline.gold.extraction import extract_sql
from goldline.kinds.sql.new_questions import prepare_questions
from goldline.tokenizing.encoder import Encoder
from goldline.training.objectives.rollouts import RolloutWorker
from tests.shop import ledger, make_database, outcomes, question, valid_questions

TEMPLATE = "{{ schema }}\n{{ glossary }}|{{ values }}|{{ dialect }}|{{ row['User ID'] }}{{ row.values }}|{{ question }}"
REASONING = "SELECT 1 FROM returns; would be wrong.\n```sql\nSELECT 2 FROM returns\n```\nSo count the orders."


def decode_answers(dataset, split="train"):
    examples, tokenizer = dataset.examples(split), dataset.tokenizer()
    row_ids = dataset.rows(split)["row_id"].to_pylist()
    return {
        row_id: tokenizer.decode(examples[row].ids[len(examples[row].prompt) :].tolist())
        for row, row_id in enumerate(row_ids)
    }


def test_predict_and_rollouts_build_the_prompts_that_were_trained_on(shop):
    (shop.folder / "notes.json").write_text(json.dumps({"orders": {"size": "Items.", "gone": "?"}, "glossary": "G"}))
    train = [
        question("My orders in elm?", f"SELECT count(*) FROM customers WHERE id <= {n} AND town != 'Ash'", id=f"u{n}")
        | {"user id": n, "values": "", "reasoning": REASONING}
        for n in (1, 2)
    ]
    train += valid_questions([0])
    # A template with a switch for reasoning, as Qwen3's has.
    chat = (
        "{% for m in messages %}{{ m.role }}: {% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>"
        "{% endif %}{{ m.content }}{{ eos_token }}{% endfor %}{% if add_generation_prompt %}assistant: "
        "{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}"
    )
    sql = {"descriptions": "notes.json", "matching_values": 3, "template": TEMPLATE}
    dataset = shop.build(train, sql=sql, tokenizer={"train": 400, "chat_template": chat})

    # The two questions differ only in a column that the prompt shows, so their golds don't conflict.
    assert outcomes(dataset) == {"u1": "train", "u2": "train", "q0": "train"}
    assert any('"orders.gone"' in warning for warning in dataset.warnings)
    rows = dataset.rows("train").to_pylist()
    assert "size integer /* Items. */" in rows[0]["request"]
    assert rows[1]["request"].endswith("\nG|customers.town = 'Elm'|SQLite|2|My orders in elm?")
    assert all(row["prompt"].endswith("assistant:") for row in rows)
    answers = decode_answers(dataset)
    assert REASONING in answers["u1"]
    assert [extract_sql(answers[record["id"]]) for record in train] == [record["query"] for record in train]

    trained = [dataset.examples("train")[row].prompt.tolist() for row in range(3)]
    without_gold = [{key: value for key, value in row.items() if key not in ("query", "reasoning")} for row in train]
    assert prepare_questions(dataset, shop.write("new.jsonl", without_gold), [])["prompt_ids"].to_pylist() == trained
    assert [RolloutWorker(dataset, max_turns=1).make_task(row).prompt for row in rows] == trained
    explorer = RolloutWorker(dataset, max_turns=3)
    demonstration = explorer.make_demonstrations("train", None)[2]
    assert "/* Items. */" in dataset.tokenizer().decode(demonstration.ids.tolist())


def test_predict_takes_the_descriptions_of_a_new_database_and_says_what_is_missing(shop):
    (notes := shop.folder / "notes.json").write_text(json.dumps({"orders": {"size": "Items."}}))
    sql = {"descriptions": "notes.json", "template": "{{ schema }}{{ row.user }}{{ question }}"}
    dataset = shop.build([question("How many?", user="Ann")], sql=sql)
    folder = make_database(shop.folder / "new" / "store.sqlite").parent
    path, warnings = shop.write("new.jsonl", [{"question": "How many?", "db_id": "store"}]), []
    prepare_questions(dataset, path, [folder], warn=warnings.append)
    assert "as empty: user" in warnings[0]
    assert "there are none of store" in warnings[1]
    (ids,) = prepare_questions(dataset, path, [folder], [notes])["prompt_ids"].to_pylist()
    assert "/* Items. */" in dataset.tokenizer().decode(ids)


def test_a_build_and_predict_warn_of_the_columns_whose_values_were_not_all_read(shop, monkeypatch):
    monkeypatch.setattr("goldline.gold.prompting.values.MAX_VALUES", 2)
    make_database(shop.database, "CREATE TABLE pets (name TEXT); INSERT INTO pets VALUES ('Rex'), ('Tom'), ('Zip');")
    dataset, warnings = shop.build(valid_questions([0]), sql={"matching_values": 3}), []
    (warning,) = [text for text in dataset.warnings if "may miss values" in text]
    assert "pets.name" in warning
    prepare_questions(dataset, shop.write("new.jsonl", [question("Rex?")]), [], warn=warnings.append)
    assert warnings == [warning]


def test_reasoning_is_not_learnt_if_it_is_off_or_led_to_a_replaced_gold(shop):
    records = [record | {"reasoning": "Because."} for record in valid_questions([0, 1])]
    corrections = shop.write("c.jsonl", [{"id": "q1", "gold_sql": "SELECT count(*) FROM returns"}])
    assert decode_answers(shop.build(records, sql={"corrections": corrections.name})) == {
        "q0": "<think>\nBecause.\n</think>\n\nSELECT count(*) + 0 FROM orders",
        "q1": "SELECT count(*) FROM returns",
    }
    assert decode_answers(shop.build(records, sql={"reasoning": False}))["q0"] == "SELECT count(*) + 0 FROM orders"


def test_the_least_relevant_descriptions_are_left_out_before_any_table(shop):
    notes = {table: f"About {table}. " * 60 for table in ("customers", "orders", "returns")}
    (shop.folder / "notes.json").write_text(json.dumps(notes))
    whole = shop.build(valid_questions([0]), sql={"descriptions": "notes.json"})
    encoder = Encoder.from_stored(whole.tokenizer_files(), whole.manifest.tokenizer)
    room = encoder.context - len(whole.examples("train")[0].prompt)
    dataset = shop.build(valid_questions([0]), sql={"descriptions": "notes.json", "answer_tokens": room + 1})
    (request,) = dataset.rows("train")["request"].to_pylist()
    assert (request.count("CREATE "), request.count("/*"), "About orders" in request) == (4, 2, True)
    assert "leaves out the descriptions of" in ledger(dataset)["q0"]["detail"]


def test_in_a_schema_that_is_too_wide_the_most_relevant_table_is_found_by_its_description_and_keeps_it(shop):
    make_database(shop.database, "".join(f"CREATE TABLE t{n} (c{n} INT /* Number {n}. */);" for n in range(100)))
    make_database(shop.database, "CREATE TABLE zz (v INT /* Refunds in cents. */); INSERT INTO zz VALUES (5);")
    records = [question("What do refunds add up to?", "SELECT sum(v) FROM zz")]
    dataset = shop.build(records, sql={"descriptions": True}, tokenizer={"train": 400, "context": 256})
    (row,) = dataset.rows("train").to_pylist()
    assert "zz (v int /* Refunds in cents. */)" in row["request"]
    assert row["request"].count("/*") < row["request"].count("CREATE") < 100
    assert len(dataset.examples("train")[0].prompt) <= 256 - 64


def test_a_postgres_prompt_names_its_dialect(shop, postgres):
    address = postgres.create("CREATE TABLE t (a text); INSERT INTO t VALUES ('Elm'); COMMENT ON COLUMN t.a IS 'Town.'")
    record = {"question": "How many in elm?", "db_id": address.rpartition("/")[2], "query": "SELECT count(*) FROM t"}
    dataset = shop.build([record], sql={"databases": address, "descriptions": True, "matching_values": 2})
    assert dataset.rows("train")["request"].to_pylist() == [
        "CREATE TABLE t (a text /* Town. */);\n\nValues: t.a = 'Elm'\n"
        "Write a PostgreSQL query that answers: How many in elm?"
    ]


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ({"template": "{{ question }}{{ row.usr }}"}, 'no record has its own column "usr". Did you mean "user"'),
        ({"template": "{{ question }}{{ row.query }}"}, 'no record has its own column "query"'),
        ({"template": "{{ question }}{{ user }}"}, "write row.user"),
        ({"template": "{{ question }}{{ row }}"}, "without naming a column"),
        ({"template": "{{ question }}", "matching_values": 1}, "no place for matching_values"),
        ({"descriptions": "gone.json"}, "gone.json"),
        ({"descriptions": "databases"}, "has no descriptions"),
    ],
)
def test_a_setting_that_would_have_no_effect_is_an_error(shop, sql, message):
    with pytest.raises(InputError, match=message):
        shop.build([question("How many?", user="Ann")], sql=sql)
