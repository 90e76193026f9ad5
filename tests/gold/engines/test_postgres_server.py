"""Builds, scores and rewards on a server that others write to, lock and restart."""

import json
import socket

import pytest

import goldline
from goldline.errors import InputError, TransientError, redact_secrets
from goldline.gold.engines.database import Database, parse_places
from goldline.gold.engines.postgres import connection, fingerprint
from goldline.gold.engines.postgres.snapshots import Snapshots
from goldline.kinds.sql.kind import Sql
from goldline.loaders.prompts import prompt_table
from tests.shop import outcomes

ORDERS = "CREATE TABLE orders (id serial PRIMARY KEY, size int); INSERT INTO orders (size) VALUES (1), (2), (4)"
TOTAL = "SELECT sum(size) FROM orders"
WRITE = "UPDATE orders SET size = size + 10 WHERE id = 1"
OWN_SESSIONS = "FROM pg_stat_activity WHERE usename = 'reader' AND datname = current_database()"
DISCONNECT = f"SELECT pg_terminate_backend(pid, 5000) {OWN_SESSIONS}"


@pytest.fixture(scope="module")
def reusable_address(postgres):
    return postgres.create(ORDERS)


@pytest.fixture
def address(postgres, reusable_address, monkeypatch):
    """Return the address of a database with three orders, which the test may change."""
    monkeypatch.setattr(connection, "RETRY_DELAYS", (0, 0, 0))
    postgres.execute(reusable_address, f"DROP TABLE orders; {ORDERS}; GRANT SELECT ON orders TO reader")
    return reusable_address


def ask(address, **golds):
    name = address.rpartition("/")[2]
    return [{"id": key, "question": f"What is {key}?", "db_id": name, "query": sql} for key, sql in golds.items()]


def build(shop, address, **golds):
    return shop.build(ask(address, **golds), sql={"databases": address, "limits": {"steps": 15_000_000}})


def list_answers(dataset):
    return [json.loads(answer)["rows"] for answer in dataset.rows("train")["answer"].to_pylist()]


def open_snapshot(snapshots, address):
    return Database(snapshots.take(Database.from_reference(address).location)).open()


def test_each_harmful_gold_costs_one_row_and_changes_nothing(postgres, address, shop):
    harmful = {
        "write": "DELETE FROM orders",
        "cte": "WITH gone AS (DELETE FROM orders RETURNING 1) SELECT count(*) FROM gone",
        "sleep": "SELECT pg_sleep(60)",
        "sequence": "SELECT nextval('orders_id_seq')",
        "setting": "SELECT set_config('search_path', '', false)",
        "file": "SELECT pg_read_file('PG_VERSION')",
    }
    endless = "WITH RECURSIVE r AS (SELECT 1 UNION ALL SELECT 1 FROM r) SELECT count(*) FROM r"
    dataset = build(shop, address.replace("reader@", "postgres@"), **harmful, endless=endless, total=TOTAL)
    assert outcomes(dataset) == {**dict.fromkeys(harmful, "not-read-only"), "endless": "timeout", "total": "train"}
    assert postgres.execute(address, "SELECT sum(size), (SELECT last_value FROM orders_id_seq) FROM orders") == [(7, 3)]


def test_a_build_sees_one_snapshot_and_the_next_sees_the_change(postgres, address, shop, monkeypatch):
    inspect = Sql.inspect
    with monkeypatch.context() as patch:
        patch.setattr(Sql, "inspect", lambda *arguments: postgres.execute(address, WRITE) or inspect(*arguments))
        first = build(shop, address, total=TOTAL)
    second = build(shop, address, total=TOTAL)
    assert (list_answers(first), list_answers(second)) == ([[[7]]], [[[17]]])
    postgres.execute(address, "UPDATE orders SET size = size")
    assert build(shop, address, total=TOTAL).version == second.version != first.version


def test_cached_verdicts_expire_with_the_data_even_if_it_is_too_large_to_hash(postgres, address, monkeypatch):
    monkeypatch.setattr(fingerprint, "MAX_BYTES_TO_READ", 0)
    questions = ask(address, large="SELECT id FROM orders WHERE size > 10")
    server = address.rpartition("/")[0]
    assert goldline.audit(questions, server).questions["reason"].to_pylist() == ["empty"]
    postgres.execute(address, WRITE)
    assert goldline.audit(questions, server).questions["reason"].to_pylist() == [None]


@pytest.mark.parametrize("query", [TOTAL, [f"{TOTAL} WHERE id > 0", TOTAL]])
def test_a_timeout_on_a_busy_server_is_reported_and_the_next_build_tries_again(address, shop, monkeypatch, query):
    execute = connection.Connection.execute

    def execute_slowly(self, sql, *parameters):
        return execute(self, sql.replace(f"\n{TOTAL}\n", f"{TOTAL}, pg_sleep(60)"), *parameters)

    records = ask(address, total=query, count="SELECT count(*) FROM orders")
    settings = {"databases": address, "limits": {"steps": 7_500_000}, "test_suite": False}
    with monkeypatch.context() as patch:
        patch.setattr(connection.Connection, "execute", execute_slowly)
        busy = shop.build(records, sql=settings)
    quiet = shop.build(records, sql=settings)
    assert (len(busy.findings()), len(quiet.findings())) == (1, 0)
    assert "1 row: the gold or one of its checks reached the time limit" in busy.warnings[0]
    assert quiet.warnings == []


def test_a_lost_connection_returns_to_the_snapshot_or_stops_if_that_is_gone(postgres, address):
    with Snapshots() as snapshots, open_snapshot(snapshots, address) as sandbox:
        postgres.execute(address, WRITE)
        assert sandbox.run(TOTAL).rows == ((7,),)
        assert postgres.execute(address, f"{DISCONNECT} AND application_name = 'goldline'")
        assert sandbox.run(TOTAL).rows == ((7,),)
        postgres.execute(address, DISCONNECT)
        with pytest.raises(OSError, match="the data has changed"):
            sandbox.run(TOTAL)


def test_a_snapshot_locks_no_table_and_notices_a_truncated_one(postgres, address):
    with Snapshots() as snapshots, open_snapshot(snapshots, address) as sandbox:
        sandbox.run(TOTAL)
        postgres.execute(address, "SET lock_timeout = '1s'; TRUNCATE orders; INSERT INTO orders VALUES (1, 7)")
        with pytest.raises(OSError, match="orders was truncated or replaced"):
            sandbox.run(TOTAL)


def test_a_lock_wait_is_retried_and_is_never_a_reward(postgres, address, monkeypatch):
    reward = goldline.SqlReward(address, {"steps": 1}, test_suite=False)
    name = address.rpartition("/")[2]
    assert reward.score(TOTAL, name, TOTAL) == 1
    with postgres.connect(address) as other:
        other.execute("BEGIN; LOCK orders")
        with pytest.raises(TransientError, match="lock timeout"):
            reward.score(TOTAL, name, TOTAL)
        monkeypatch.setattr(connection.time, "sleep", lambda seconds: other.execute("COMMIT"))
        assert reward.score(TOTAL, name, TOTAL) == 1


def test_a_reward_follows_the_data_and_holds_no_transaction(postgres, address, shop):
    dataset = build(shop, address, total=TOTAL)
    (row,) = prompt_table(dataset, "train").to_pylist()
    reward = goldline.SqlReward(dataset)

    def score(sql):
        return reward.score(sql, row["database"], row["gold"])

    stale = "SELECT max(id) + 4 FROM orders"
    assert (score(TOTAL), score(stale)) == (1, 1)
    postgres.execute(address, f"{WRITE}; {DISCONNECT}")
    with pytest.warns(UserWarning, match="data has changed"):
        assert (score(TOTAL), score(stale)) == (1, 0)
    assert postgres.execute(address, f"SELECT state {OWN_SESSIONS}") == [("idle",)]
    postgres.execute(address, "ALTER TABLE orders RENAME size TO weight")
    with pytest.raises(InputError, match="fails now"):
        score("SELECT sum(weight) FROM orders")


def test_tied_rows_may_come_in_any_order_when_a_name_contains_the_word_collate(postgres):
    address = postgres.create("CREATE TABLE loans (id int, collateral int); INSERT INTO loans VALUES (1, 5), (2, 5)")
    reward, gold = goldline.SqlReward(address, test_suite=False), "SELECT id FROM loans ORDER BY collateral"
    assert [reward.score(gold + key, address.rpartition("/")[2], gold) for key in (", id", ", id DESC")] == [1, 1]


def test_a_process_keeps_one_connection_however_many_sandboxes_it_has(postgres, address):
    sandboxes = [Database.from_reference(f"{address}?application_name=many").open() for _ in range(5)]
    assert [sandbox.run(TOTAL).rows for sandbox in sandboxes * 2] == [((7,),)] * 10
    # A closed session takes a moment to leave the server's list.
    count = f"SELECT count(*) {OWN_SESSIONS} AND application_name = 'many'"
    assert any(postgres.execute(address, count) == [(1,)] for _ in range(200))


def test_a_server_that_is_down_stops_the_work_and_is_no_verdict(address):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(TransientError, match="Check that it is reachable"):
            goldline.audit(ask(address, total=TOTAL), f"postgresql://reader@127.0.0.1:{unused.getsockname()[1]}/")


def test_predictions_run_as_a_superuser_only_if_that_is_allowed(address, monkeypatch):
    questions, superuser = ask(address, total=TOTAL), address.replace("reader@", "postgres@")
    with pytest.raises(InputError, match="superuser"):
        goldline.score(questions, [TOTAL], superuser)
    reward = goldline.SqlReward(superuser, test_suite=False)
    with pytest.raises(InputError, match="superuser"):
        reward.score(TOTAL, questions[0]["db_id"], TOTAL)
    monkeypatch.setenv("GOLDLINE_ALLOW_SUPERUSER", "1")
    assert goldline.score(questions, [TOTAL], superuser).systems[0].marks[0].verdict == "right"


def test_a_password_comes_from_libpq_and_a_training_machine_can_name_its_own_role(postgres, address, shop, monkeypatch):
    guarded = address.replace("reader@", "guarded@")
    with pytest.raises(InputError, match="PGPASSWORD"):
        build(shop, guarded, total=TOTAL)
    with monkeypatch.context() as patch:
        patch.setenv("PGPASSWORD", postgres.PASSWORD)
        dataset = build(shop, guarded, total=TOTAL)
    assert not any(postgres.PASSWORD.encode() in path.read_bytes() for path in shop.folder.rglob("*") if path.is_file())
    (row,) = prompt_table(dataset, "train").to_pylist()
    monkeypatch.setenv("GOLDLINE_POSTGRES", postgres.address())
    assert goldline.SqlReward(dataset).score(TOTAL, row["database"], row["gold"]) == 1


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://me:hunter2@localhost/db",
        "postgres://me:a/b #hunter2@localhost/db",
        "postgresql+psycopg://me:a@hunter2@localhost/db",
        "postgresql://me@localhost/db?sslmode=require&password=hunter2",
        "host=localhost password='a hunter2' dbname=db",
    ],
)
def test_a_password_in_an_address_is_refused_and_not_repeated(shop, text):
    for use in (parse_places, lambda text: shop.build([], sql={"databases": text})):
        with pytest.raises(InputError, match="PGPASSWORD") as error:
            use(text)
        assert "hunter2" not in str(error.value)
    assert "hunter2" not in redact_secrets(f"sql.databases={text}")
