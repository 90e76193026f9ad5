"""A Ray cluster of two nodes on loopback, each with a cache of its own."""

import json
import os
import secrets
import subprocess
import sys
import tempfile

import psutil
import pytest

import goldline
from tests.flows.api import list_objects
from tests.processes import free_ports, kill_tree, wait_until
from tests.shop import question, run_cli, valid_questions

pytestmark = pytest.mark.slow

LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}

CLUSTER = """
import os, sys
from ray.cluster_utils import Cluster

quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500, "health_check_failure_threshold": 10}
head = {"include_dashboard": False, "no_monitor": True, "_system_config": quick}
cluster = Cluster()
for home, own in zip(sys.argv[1:], (head, {})):
    os.environ.update(HOME=home, XDG_CACHE_HOME=home)
    node = cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1", object_store_memory=10**8, **own)
print(cluster.address, node.all_processes["raylet"][0].process.pid, flush=True)
sys.stdin.read()
"""


@pytest.fixture
def cluster(s3, tmp_path):
    """Its address, and the second node's process and home."""
    for home in (homes := [tmp_path / "head", tmp_path / "second"]):
        home.mkdir()
        # Without this file a head asks the clouds' metadata services where it runs, even with usage stats off.
        (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # A socket's path can't be long.
        call, own = (
            [sys.executable, "-c", CLUSTER, *homes],
            os.environ | LOOPBACK | {"HOME": str(homes[0]), "RAY_TMPDIR": short},
        )
        nodes = subprocess.Popen(call, env=own, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        try:
            address, second = nodes.stdout.readline().split()
            yield address, psutil.Process(int(second)), homes[1]
        finally:
            kill_tree(nodes)


def test_local_bucket_and_cluster_builds_agree_though_a_node_dies_midway(shop, s3, server, cluster, tmp_path):
    address, second, its_home = cluster
    for n in range(4):  # Each is large enough for a task of its own, and repeats some of the one before.
        shop.write(
            f"parts/{n}.jsonl",
            [*valid_questions(range(250 * n, 250 * n + 260)), question("Who?", "SELECT name FROM oldest")],
        )
    shop.write("test.jsonl", valid_questions([3, 999]))
    (shop.folder / "manners.py").write_text("OPENING = 'Please: '")
    (shop.folder / "steps.py").write_text(
        "import manners\nask = lambda row: {'question': manners.OPENING + row['question']}"
    )
    steps = [{"map": "steps.py:ask"}]
    recipe = shop.recipe(sources=["parts", {"path": "test.jsonl", "split": "test"}], name="spread", clean=steps)
    call = [sys.executable, "-m", "goldline", "build", recipe, "--ray", address, "--store", s3.store, "--json"]
    with subprocess.Popen(
        call, env=os.environ | server | LOOPBACK, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as build:

        def is_auditing():
            return [*its_home.rglob("database-*.sqlite")] and [*its_home.rglob("in-use/.*.draft")]

        assert wait_until(lambda: is_auditing() or build.poll() is not None, 200)
        assert build.poll() is None, build.stderr.read()
        kill_tree(second)
        assert is_auditing()
        written, said = build.communicate(timeout=400)
    assert build.returncode == 0, said
    assert "a Ray cluster of 2 nodes" in said
    built = json.loads(written)
    assert built["reasons"].keys() == {"leak", "duplicate", "tie-at-limit"}
    assert (
        built["version"] == goldline.build(recipe).version == goldline.build(recipe, store=f"{s3.store}/plain").version
    )
    assert goldline.open(f"{s3.store}/spread").verify() == []

    def tasks():
        return {task["name"] for task in list_objects(server, "task_runs", flow_runs={"name": {"any_": ["spread"]}})}

    assert wait_until(
        lambda: {"deduplicate leaks 1 of 2", "deduplicate leaks 2 of 2", "tokenize 3.jsonl 0-260"} <= tasks()
    ), tasks()


def test_a_cluster_that_is_not_there_is_a_mistake(shop, server):
    result = run_cli(
        "build", shop.recipe(valid_questions([1]), ray=f"127.0.0.1:{free_ports(1)[0]}"), env=os.environ | server
    )
    assert result.returncode == 2
    assert "recipe.yaml:8: no Ray cluster answers" in result.stderr
