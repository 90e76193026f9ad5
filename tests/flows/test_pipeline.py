"""The public flows, called from a user's own flow against a real Prefect server."""

import json
import os
import subprocess
import sys
from itertools import pairwise

import httpx
import pytest

import goldline
from tests.corpus import documents
from tests.flows.api import list_objects
from tests.processes import wait_until
from tests.shop import TINY_MODEL, run_cli, valid_questions

pytestmark = pytest.mark.slow

STAGES = "plan download validate filter split deduplicate tokenize publish release train evaluate"

TWO_AT_ONCE = """
import json, sys, threading, goldline
from prefect import flow, task
from goldline.flows import build_dataset, train_model

both_started = threading.Barrier(2, timeout=200)

@task
def choose_steps(built):
    return built.rows["train"] // 2

@task
def build_and_train(recipe):
    both_started.wait()
    built = build_dataset(recipe)
    both_started.wait()
    dataset = built if built.name == "shop" else goldline.open(built.address)
    trained = train_model(recipe, dataset=dataset, overrides={"train.steps": choose_steps(built)})
    return {"built": built.model_dump(), "trained": trained.model_dump(), "again": build_dataset(recipe).changed}

@flow
def nightly(recipes):
    return build_and_train.map(recipes).result()

print(json.dumps(nightly(sys.argv[1:])))
"""

REFRESH_TWICE = """
import json, sys
from prefect import flow
from goldline.flows import deployments

@flow
def nightly(recipe):
    first = deployments.refresh(recipe, overrides={"split.test": 0.5})
    second = deployments.refresh(recipe, overrides={"split.test": 0.5}, return_state=True)
    return [first.build.address, first.build.changed, second.name, second.message, second.result().build.changed]

print(json.dumps(nightly(sys.argv[1])))
"""

WITH_SECRETS = """
import sys, pandas
from goldline.flows import build_dataset

signed, store = sys.argv[1:]
table = pandas.DataFrame({"text": ["A private note."]})
recipe = {"name": "secret", "kind": "text", "sources": [signed], "tokenizer": {"train": 300}}
overrides = {"sources.0.path": signed, "sources.1": {"table": table}}
assert build_dataset(recipe, ["not a store"], overrides, return_state=True).is_failed()
print(build_dataset.with_options(retries=0)(recipe, store, overrides).rows["read"])
"""


def run_script(code, server, *arguments):
    call = [sys.executable, "-c", code, *map(str, arguments)]
    result = subprocess.run(call, env=os.environ | server, capture_output=True, text=True, timeout=500)
    assert result.returncode == 0, result.stderr
    assert "Signature=" not in result.stderr
    return json.loads(result.stdout)


def graph_edges(server, flow_run_id):
    """Return the edges that the UI draws, as pairs of task names."""
    graph = httpx.get(f"{server['PREFECT_API_URL']}/flow_runs/{flow_run_id}/graph-v2", trust_env=False).json()
    nodes = dict(graph["nodes"])
    return {(node["label"], nodes[child["id"]]["label"]) for node in nodes.values() for child in node["children"]}


def test_a_run_is_a_graph_of_its_stages_with_their_shards_and_logs_its_loss(shop, server):
    for n in range(4):  # Each file is large enough for a task of its own.
        shop.write(f"parts/{n}.jsonl", valid_questions(range(260 * n, 260 * n + 260)))
    sources = ["parts", {"path": shop.write("test.jsonl", valid_questions([2000])).name, "split": "test"}]
    recipe = shop.recipe(sources=sources, training={"model": TINY_MODEL}, evaluate={"max_new_tokens": 2}, name="graph")
    result = run_cli("run", recipe, "--workers", 2, "--set", "train.steps=3", env=os.environ | server)
    assert result.returncode == 0, result.stderr

    (run,) = list_objects(server, "flow_runs", flow_runs={"name": {"any_": ["graph"]}})
    assert run["parameters"]["overrides"] == {"train.steps": 3, "workers": 2}
    assert wait_until(lambda: ("evaluate", "report training") in graph_edges(server, run["id"]))
    edges, stages = graph_edges(server, run["id"]), STAGES.split()
    assert {edge for edge in edges if set(edge) <= set(stages)} == set(pairwise(stages))
    for stage in ("filter", "split", "tokenize"):
        assert {(stage, f"{stage} {n}.jsonl 0-259") for n in range(4)} <= edges

    lines = [log["message"] for log in list_objects(server, "logs", logs={"flow_run_id": {"any_": [run["id"]]}})]
    metrics = goldline.Run.open(shop.folder / ".goldline" / "graph").metrics()
    assert [line.split(",")[0] for line in lines if line.startswith("Step ")] == [
        f"Step {step.step}: loss {step.loss:.4f}" for step in metrics
    ]
    assert len(metrics) == 3
    (curve,) = list_objects(server, "artifacts", artifacts={"key": {"any_": ["goldline-graph-loss-curve"]}})
    assert curve["data"].startswith("data:image/svg+xml")


def test_a_users_flow_builds_and_trains_two_recipes_at_once(shop, corpus, server, tmp_path):
    recipes = [
        shop.recipe(
            valid_questions(range(6)),
            valid_questions([9]),
            training={"model": TINY_MODEL},
            evaluate={"max_new_tokens": 2},
        ),
        corpus.recipe(documents(range(8)), training={"model": TINY_MODEL, "context": 16}),
    ]
    results = run_script(TWO_AT_ONCE, server, *recipes)
    for recipe, result, steps in zip(recipes, results, (3, 4), strict=True):
        built, trained = result["built"], result["trained"]
        assert (built["changed"], result["again"]) == (True, False)
        assert (trained["dataset"], trained["steps"]) == (built["address"], steps)
        alone = goldline.build(recipe, store=tmp_path / "alone")
        assert alone.version == built["version"]
        expected = goldline.train(recipe, dataset=alone, overrides={"train.steps": steps})
        losses = [[step.loss for step in run.metrics()] for run in (goldline.Run.open(trained["address"]), expected)]
        assert losses[0] == pytest.approx(losses[1])
    assert results[0]["trained"]["scores"]["after"]["audited"]["questions"] == 1
    assert results[1]["trained"]["scores"] is None


def test_a_deployments_flow_returns_its_result_and_keeps_its_state_names(shop, server):
    results = run_script(REFRESH_TWICE, server, shop.recipe(valid_questions(range(20))))
    dataset = goldline.open(shop.dataset)
    assert results == [dataset.address, True, "Unchanged", dataset.address, False]
    assert dataset.manifest.rows["test"] > 0


def test_secrets_and_tables_reach_the_flow_but_not_the_server(corpus, s3, server, tmp_path):
    source = f"{s3.sources}/train.jsonl"
    s3.put(source, corpus.write("staged", documents(range(3))).read_bytes())
    signed = s3.client.generate_presigned_url("get_object", s3.named(source), ExpiresIn=3600)
    assert run_script(WITH_SECRETS, server, signed, tmp_path / "store") == 4
    (run,) = list_objects(server, "flow_runs", flow_runs={"name": {"any_": ["secret"]}})
    stored = json.dumps([run, list_objects(server, "logs"), list_objects(server, "task_runs")])
    assert "train.jsonl" in run["parameters"]["overrides"]["sources.0.path"]
    assert signed.rpartition("Signature=")[2] not in stored
    assert "A private note" not in stored
