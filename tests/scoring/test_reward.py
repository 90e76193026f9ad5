"""The SQL reward, on its own and with other trainers."""

import pickle
import runpy

import pyarrow.parquet as pq
import pytest

import goldline
from goldline.commands.export import export
from tests.shop import question, valid_questions

BY_AGE = "SELECT name FROM customers WHERE age > 0 ORDER BY age DESC"
FOUR = "SELECT count(age) FROM customers"
NOBODY = "SELECT count(*), max(id) FROM customers WHERE age >= 100"
ENDLESS = "WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM n)"


@pytest.fixture
def dataset(shop):
    return shop.build([question("How many orders?"), question("By age?", BY_AGE)], sql={"system": "Be brief."})


def test_only_the_golds_answer_earns_the_reward_and_no_query_does_harm(dataset, tmp_path):
    count, by_age = goldline.prompt_dataset(dataset)
    cases = [
        (count, "Here:\n```sql\nSELECT count(id) FROM orders\n```", 1),
        (by_age, f"{BY_AGE}, name DESC", 1),
        (by_age, BY_AGE.removesuffix(" DESC"), 0),
        (by_age, f"{BY_AGE} LIMIT 3", 0),
        (count, "SELECT 5", 0),
        (count, "SELECT count(*) FROM orders UNION ALL SELECT 5", 0),
        (count, "DELETE FROM orders", 0),
        (count, "WITH x AS (SELECT 1) DELETE FROM orders", 0),
        (count, f"ATTACH '{tmp_path / 'created'}' AS other", 0),
        (count, f"VACUUM INTO '{tmp_path / 'created'}'", 0),
        (count, f"{ENDLESS} SELECT count(*) FROM n", 0),
        (count, f"{ENDLESS} SELECT x FROM n", 0),
        (count, f"{ENDLESS} SELECT hex(zeroblob(9000000)) || x AS y FROM n ORDER BY y", 0),
        (count, "SELECT zeroblob(1e9)", 0),
        (count, "\0", 0),
        (count, "SELECT count(*) FROM orders", 1),
    ]
    reward = pickle.loads(pickle.dumps(goldline.SqlReward(dataset, {"steps": 1_000_000})))
    rows, replies, expected = zip(*cases, strict=True)
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    assert reward(completions=replies, **columns) == list(expected)
    assert (dataset.verify(), (tmp_path / "created").exists()) == ([], False)


@pytest.mark.parametrize(
    ("gold", "reply", "expected"),
    [
        (FOUR, "SELECT count(*) FROM customers WHERE age IS NOT NULL I hope this helps.", 1),
        (FOUR, "SELECT count(*) FROM (SELECT 1 FROM customers WHERE age > 0)", 1),
        (FOUR, "SELECT sum(1) FROM customers WHERE 1 = 0 OR age > 0", 1),
        (FOUR, "SELECT (SELECT count(age) FROM customers) FROM orders LIMIT 1", 1),
        (FOUR, "SELECT 4 FROM orders LIMIT 1", 0),
        (FOUR, "SELECT DISTINCT abs(-2) * 2 AS n FROM customers WHERE age > 0", 0),
        (FOUR, "SELECT (SELECT 4 FROM orders)", 0),
        (FOUR, "WITH x AS (SELECT 4 n FROM orders LIMIT 1) SELECT n FROM x", 0),
        (FOUR, "SELECT 4 UNION SELECT id FROM orders WHERE 0", 0),
        (FOUR, "SELECT count(*) + 4 FROM orders WHERE 0", 0),
        (NOBODY, "SELECT count(id), max(id) FROM customers WHERE age BETWEEN 100 AND 0 + 1000", 1),
        (NOBODY, "SELECT count(*), max(id) FROM customers WHERE 0", 0),
        (NOBODY, "SELECT count(*), max(id) FROM customers WHERE age > 1 AND 1 = 2", 0),
        (NOBODY, "SELECT count(*), max(id) FROM customers WHERE id <> id", 0),
        (NOBODY, "SELECT count(*), max(id) FROM (SELECT id FROM customers LIMIT 0)", 0),
        ("SELECT town FROM customers WHERE id = 4", 'SELECT "town" FROM customers WHERE id = 4', 1),
        ("SELECT town FROM customers WHERE id = 4", 'SELECT "Ash" FROM customers LIMIT 1', 0),
        ("SELECT town FROM customers WHERE town = 'Ash'", "SELECT 'Ash' FROM customers WHERE town = 'Ash'", 1),
        ("SELECT 'yes' FROM orders WHERE size = 4", "SELECT 'yes' FROM orders WHERE 4 = size", 1),
        ("SELECT 'yes' FROM orders WHERE size = 4", "SELECT 'yes'", 0),
        (BY_AGE, f"{BY_AGE}, name DESC", 1),
        (BY_AGE, BY_AGE.removesuffix(" DESC"), 0),
    ],
)
def test_gold_sql_rewards_right_queries_and_no_constant_in_disguise(shop, gold, reply, expected):
    assert goldline.SqlReward(shop.databases).score(reply, "shop", gold) == expected


def test_a_constant_gold_that_an_earlier_release_stored_still_earns_its_reward(shop):
    stored = '{"columns":["yes"],"rows":[["yes"]],"ties":null,"reads_table":true}'
    assert goldline.SqlReward(shop.databases).score("SELECT 'yes' FROM orders WHERE size = 4", "shop", stored) == 1


def test_gold_sql_that_fails_is_an_error_and_not_a_reward_of_zero(shop):
    with pytest.raises(goldline.InputError, match=r"fails on shop\.sqlite: no such column: nothing_here"):
        goldline.SqlReward(shop.databases).score(FOUR, "shop", "SELECT nothing_here FROM orders")


def test_a_reply_is_text_or_chat_messages_and_anything_else_is_explained(shop):
    reward = goldline.SqlReward(shop.databases, test_suite=False)
    messages = [{"role": "assistant", "content": None}, {"role": "assistant", "content": FOUR}]
    assert [reward.score(reply, "shop", FOUR) for reply in (messages, messages[:1], "")] == [1, 0, 0]
    for reply in (None, FOUR.encode(), float("nan"), [], [4, 7], [FOUR], [{"content": [{"text": FOUR}]}]):
        with pytest.raises(goldline.InputError, match="A reply must be text"):
            reward.score(reply, "shop", FOUR)


def test_the_verl_export_rewards_its_own_gold_without_the_dataset(dataset, tmp_path):
    export(dataset, "verl", tmp_path / "out")
    dataset.folder.rename(tmp_path / "away")
    score = runpy.run_path(str(tmp_path / "out/reward.py"))["compute_score"]
    _, row = pq.read_table(tmp_path / "out/train.parquet").to_pylist()
    assert [turn["role"] for turn in row["prompt"]] == ["system", "user"]
    assert row["prompt"][1]["content"].endswith("answers: By age?")
    arguments = {"data_source": row["data_source"], "ground_truth": row["reward_model"]["ground_truth"]}
    rewards = [score(solution_str=sql, extra_info=row["extra_info"], **arguments) for sql in (BY_AGE, "SELECT 1")]
    assert rewards == [1, 0]


def test_prompt_dataset_refuses_gold_that_has_no_answer(shop):
    dataset = shop.build([*valid_questions([1]), question("Broken?", "SELECT nothing FROM orders")], sql={"drop": []})
    with pytest.raises(goldline.InputError, match="the gold of 1 of these questions gives no answer"):
        goldline.prompt_dataset(dataset)


@pytest.mark.slow
def test_trls_trainer_takes_a_step_with_the_reward_and_the_prompts(shop, tmp_path):
    from trl import GRPOConfig, GRPOTrainer

    from goldline.schemas.train import TrainSettings
    from goldline.training.loop import train
    from tests.shop import TINY_MODEL

    dataset = shop.build(valid_questions(range(2)), sql={"template": "{{ question }}"})
    sft_model = train(dataset, TrainSettings(TINY_MODEL, steps=50, learning_rate=0.01)).model
    options = {"num_generations": 16, "per_device_train_batch_size": 32, "max_completion_length": 24, "bf16": False}
    config = GRPOConfig(tmp_path / "trl", max_steps=1, logging_steps=1, use_cpu=True, save_strategy="no", **options)
    trainer = GRPOTrainer(str(sft_model), goldline.SqlReward(dataset), config, goldline.prompt_dataset(dataset))
    trainer.train()
    logged = trainer.state.log_history[0]
    assert 0 < logged["rewards/sql_reward/mean"] < 1
    assert logged["grad_norm"] > 0
