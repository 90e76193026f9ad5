"""`goldline up`, left running as a team would leave it."""

import json
import os
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

import goldline
from goldline.store.layout import DatasetFolder
from goldline.store.runs import Run
from tests.corpus import documents
from tests.flows.api import list_deployment_runs, list_objects, post
from tests.processes import MARK_VARIABLE, find_marked_processes, free_ports, kill_tree, wait_until
from tests.s3 import credentials_for
from tests.shop import TINY_MODEL, question, run_cli, valid_questions

pytestmark = pytest.mark.slow

MARKUP = "![x](/x.png) <b>bold</b>"


@pytest.fixture
def webhook():
    """Its address, and the texts that were posted to it."""
    texts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            texts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"])
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/hook", texts
        server.shutdown()


class Up:
    def __init__(self, recipe, mark):
        (self.port,), self.recipe, self.mark = free_ports(1), recipe, mark
        self.server = {"PREFECT_API_URL": f"http://127.0.0.1:{self.port}/api"}
        self.log = Path(mark, "up.log")

    def start(self):
        call = [sys.executable, "-m", "goldline", "up", self.recipe, "--port", str(self.port)]
        environment = os.environ | {MARK_VARIABLE: self.mark, "PREFECT_RUNNER_POLL_FREQUENCY": "2"}
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                call, env=environment, stdout=subprocess.PIPE, stderr=log, text=True, start_new_session=True
            )
        assert self.process.stdout.readline() == f"Prefect UI: http://127.0.0.1:{self.port}\n", self.log.read_text()

    def reaches(self, state, count=1, having="id"):
        def found():
            return [run for run in list_deployment_runs(self.server, "shop", state) if run[having]][count - 1 :]

        reached = wait_until(found, 200)
        assert reached, self.log.read_text()
        return reached[-1]

    def add_block(self, url):
        api = self.server["PREFECT_API_URL"]
        kind = httpx.get(f"{api}/block_types/slug/custom-webhook", trust_env=False).json()["id"]
        (schema,) = list_objects(self.server, "block_schemas", block_schemas={"block_type_id": {"any_": [kind]}})
        data = {"name": "team", "url": url, "json_data": {"text": "{{subject}} {{body}}"}}
        post(self.server, "block_documents/", name="team", block_type_id=kind, block_schema_id=schema["id"], data=data)


@pytest.fixture
def up(shop, tmp_path):
    yield (made := Up(shop.folder / "recipe.yaml", str(tmp_path)))
    kill_tree(made.process)


def test_a_schedule_goes_on_through_changes_kills_restarts_and_a_failed_gate(shop, s3, up, webhook, browser, tmp_path):
    source = f"{s3.sources}/train.jsonl"
    signed = s3.client.generate_presigned_url("get_object", s3.named(source), ExpiresIn=3600)

    def change(records):
        s3.put(source, shop.write("staged", records).read_bytes())

    change(valid_questions(range(10)))
    schedule = {"cron": "* * * * * */5", "timezone": "Asia/Kathmandu"}
    keys = {"sources": [signed], "schedule": schedule, "notify": "custom-webhook/team", "tokenizer": {"train": 400}}
    first = shop.build(**keys)
    up.start()
    up.add_block(webhook[0])
    (deployment,) = list_objects(up.server, "deployments")
    assert schedule.items() <= deployment["schedules"][0]["schedule"].items()
    assert up.reaches("Unchanged")["state"]["message"] == first.address

    hold(shop)
    killed = up.reaches("Running", having="infrastructure_pid")
    os.kill(int(killed["infrastructure_pid"].rpartition(":")[2]), signal.SIGKILL)
    assert up.reaches("Crashed")["id"] == killed["id"]

    orphan = up.reaches("Running", having="infrastructure_pid")
    assert wait_until(lambda: webhook[1])
    assert killed["id"] in webhook[1][0]
    up.process.kill()
    assert wait_until(lambda: not find_marked_processes(up.mark), 20)
    assert DatasetFolder.of(shop.dataset).versions() == [first.version]

    up.recipe.unlink()
    shop.recipe(**keys, training={"model": TINY_MODEL, "steps": 3})
    change([*valid_questions(range(11)), question("Who?", "SELECT name FROM oldest", id=MARKUP)])
    up.start()
    assert up.reaches("Crashed", 2)["id"] == orphan["id"]
    published = up.reaches("Published")
    second = goldline.open(shop.dataset)
    assert published["state"]["message"] == second.address != first.address
    assert (Run.open(second.address).finished, second.manifest.rows["train"]) == (True, 11)

    change(valid_questions(range(3)))
    shows_the_run(browser, up, published)
    failed = up.reaches("Failed")
    assert wait_until(lambda: [text for text in webhook[1] if failed["id"] in text and "fell from 11 to 3" in text])
    assert goldline.open(shop.dataset).version == second.version

    os.killpg(up.process.pid, signal.SIGINT)
    assert up.process.wait(90) == 0
    assert wait_until(lambda: not find_marked_processes(up.mark), 5)
    assert "Traceback" not in up.log.read_text()
    kept = [up.log, *Path(os.environ["XDG_STATE_HOME"]).glob("goldline/*.*"), *shop.dataset.parent.rglob("*")]
    assert "prefect.db" in [path.name for path in kept]
    for secret in (signed.rpartition("Signature=")[2], *credentials_for("admin").values()):
        assert [path for path in kept if path.is_file() and secret.encode() in path.read_bytes()] == []


def test_overrides_typed_into_the_uis_form_change_that_run(shop, up, browser):
    shop.recipe(valid_questions(range(20)))
    up.start()
    (deployment,) = list_objects(up.server, "deployments")
    page, address = browser.new_page(viewport={"width": 1300, "height": 1500}), f"http://127.0.0.1:{up.port}"
    page.route(lambda url: not url.startswith(address), lambda route: route.abort())
    page.set_default_timeout(60_000)
    page.goto(f"{address}/v2/deployments/deployment/{deployment['id']}/run")
    page.get_by_role("tab", name="str", exact=True).last.click()
    page.locator("textarea:visible").last.fill("split.test=0.5\nsplit.seed=7")
    page.wait_for_timeout(2000)  # The form takes in a field's value a moment after it is typed.
    with page.expect_response(lambda response: response.url.endswith("/create_flow_run"), timeout=30_000):
        page.get_by_role("button", name="Submit").click()
    up.reaches("Published")
    page.close()
    split = goldline.open(shop.dataset).settings("split")
    assert (split["test"], split["seed"]) == (0.5, 7)


def hold(shop):
    """Have each run wait where it reads its recipe."""
    os.mkfifo(pipe := shop.folder / "pipe")
    pipe.replace(shop.folder / "recipe.yaml")


def shows_the_run(browser, up, run):
    page, address = browser.new_page(viewport={"width": 1400, "height": 1000}), f"http://127.0.0.1:{up.port}"
    page.route(lambda url: not url.startswith(address), lambda route: route.abort())
    page.set_default_timeout(60_000)
    page.goto(f"{address}/v2/runs/flow-run/{run['id']}")
    expect(page.get_by_text(run["name"]).first).to_be_visible(timeout=60_000)
    page.get_by_role("tab", name="Task Runs").click()
    for task in ("download", "validate train.jsonl", "deduplicate"):
        expect(page.get_by_text(task).first).to_be_visible(timeout=60_000)
    page.get_by_role("tab", name="Artifacts").click()
    for subject in ("reasons", "changes", "training", "report", "progress", "loss-curve", "findings", "funnel"):
        expect(page.get_by_text(f"goldline-shop-{subject}").first).to_be_visible(timeout=60_000)
    page.get_by_text("goldline-shop-funnel").first.click()
    expect(page.get_by_role("row").filter(has_text="after filter")).to_contain_text("11", timeout=60_000)
    page.go_back()
    page.get_by_text("goldline-shop-findings").first.click()
    expect(page.get_by_text(MARKUP).first).to_be_visible(timeout=60_000)
    page.close()


def test_work_pools_build_on_one_worker_and_train_on_another(corpus, s3, server, tmp_path):
    recipe = corpus.recipe(
        documents(range(5)), training={"model": TINY_MODEL, "steps": 2, "context": 16}, store=s3.store
    )
    result = run_cli("up", recipe, "--pool", "cpu", "--train-pool", "gpu", env=os.environ | server)
    assert result.returncode == 0, result.stderr
    (refresh,) = list_objects(server, "deployments", work_pools={"name": {"any_": ["cpu"]}})
    post(server, f"deployments/{refresh['id']}/create_flow_run")
    for pool, state in (("cpu", "Published"), ("gpu", "Trained")):
        call = [sys.executable, "-m", "prefect", "worker", "start", "--pool", pool, "--run-once"]
        own = (
            os.environ
            | server
            | {"XDG_CACHE_HOME": str(tmp_path / pool)}
            | credentials_for({"cpu": "writer", "gpu": "trainer"}[pool])
        )
        worker = subprocess.run(call, env=own, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert [run["work_pool_name"] for run in list_deployment_runs(server, "corpus", state)] == [pool], (
            worker.stdout + worker.stderr
        )
        assert bool(s3.listed(f"{s3.store}/corpus/runs")) == (pool == "gpu")
    assert Run.open(f"{s3.store}/corpus").finished


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"schedule": {"cron": "0 3 * * *", "timezone": "Europe/Pariss"}}, 'Did you mean "Europe/Paris"'),
        ({"schedule": "at three"}, "is not a cron expression"),
        ({"notify": "https://example.org/hunter2"}, "`notify` can't be that"),
    ],
)
def test_a_mistake_stops_up_at_once(shop, server, keys, message):
    result = run_cli("up", shop.recipe(valid_questions([1]), **keys), env=os.environ | server)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert result.stderr.startswith(f"{shop.folder / 'recipe.yaml'}:8")
