"""The commands that are flow runs, as whole processes, against real Prefect servers."""

import json
import os
import subprocess
import sys

import pytest

import goldline
from tests.flows.api import list_objects
from tests.processes import MARK_VARIABLE, find_marked_processes, wait_until
from tests.shop import TINY_MODEL, question, run_cli, valid_questions

pytestmark = pytest.mark.slow

TRAINING = {"model": TINY_MODEL, "steps": 3}


def test_a_run_shows_its_stages_by_name_and_its_model_answers(shop, server):
    recipe = shop.recipe(
        valid_questions(range(5)), valid_questions([9]), training=TRAINING, evaluate={"max_new_tokens": 4}, name="named"
    )
    result = run_cli("run", recipe, "--json", env=os.environ | server)
    assert (result.returncode, result.stderr) == (0, "")
    summary = json.loads(result.stdout)
    assert summary["rows"] == {"read": 6, "train": 5, "validation": 0, "test": 1, "dropped": 0}

    def finished():
        tasks = list_objects(server, "task_runs", flow_runs={"name": {"any_": ["named"]}})
        return {task["name"].split()[0] for task in tasks if task["state_type"] == "COMPLETED"}

    stages = {"plan", "check", "download", "validate", "filter", "split", "deduplicate", "tokenize", "publish"}
    stages |= {"release", "train", "evaluate", "report"}
    assert wait_until(lambda: finished() == stages), finished()
    assert {"goldline-named-funnel", "goldline-named-scores"} <= {
        one["key"] for one in list_objects(server, "artifacts")
    }
    scores = run_cli("evaluate", summary["run"], "--max-new-tokens", 4, "--json")
    assert json.loads(scores.stdout) == summary["evaluation"]
    asked = shop.write("new.jsonl", [{"question": "Who?", "db": "shop"}, {"question": "Who?", "db": "absent"}])
    answered, refused = map(
        json.loads, run_cli("predict", summary["run"], asked, "--json", "--max-new-tokens", 4).stdout.splitlines()
    )
    assert (answered["problem"], refused["sql"]) == (None, None)
    assert isinstance(answered["sql"], str)


def test_workers_and_a_temporary_server_are_quiet_leave_nothing_and_give_the_same_version(shop, tmp_path):
    for n in range(5):  # Each is large enough for a task of its own.
        shop.write(f"parts/{{{n}}}.jsonl", valid_questions(range(260 * n, 260 * n + 260)))
    recipe, mark = shop.recipe(sources=["parts"]), str(tmp_path)
    result = run_cli("build", recipe, "--workers", 2, "--json", env=os.environ | {MARK_VARIABLE: mark})
    assert result.returncode == 0
    assert [line for line in result.stderr.splitlines() if " of 5" not in line] == []
    assert wait_until(lambda: not find_marked_processes(mark), 2)
    assert json.loads(result.stdout)["version"] == goldline.build(recipe, store=tmp_path / "other").version

    again = run_cli("build", recipe, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "shop is up to date" in again.stdout
    assert "pyarrow" in again.stderr
    assert "prefect" not in again.stderr


def test_a_killed_command_takes_its_server_with_it(shop, tmp_path):
    mark = str(tmp_path)
    call = [sys.executable, "-m", "goldline", "build", shop.recipe(valid_questions([1]))]
    with subprocess.Popen(call, env=os.environ | {MARK_VARIABLE: mark, "TMPDIR": mark}) as process:
        assert wait_until(lambda: len(find_marked_processes(mark)) > 1)
        process.kill()
    assert wait_until(lambda: not find_marked_processes(mark), 20)


@pytest.mark.parametrize(
    ("records", "keys", "message"),
    [
        (None, {"sources": ["absent.json"]}, "no such file"),
        (["[{"], {}, "invalid JSON"),
        ([], {}, "is empty"),
        (valid_questions([1]), {"sql": {"difficulty": ["extra"]}}, 'no question has difficulty "extra"'),
        ([question("Hm?", "SELECT nothing")], {}, "every question's gold is broken"),
        (valid_questions([1]), {"spilt": {}}, 'unknown key "spilt"'),
        (valid_questions([1]), {"training": {"model": "./databases"}, "tokenizer": {}}, "has no tokenizer.json"),
        (valid_questions([1]), {"training": {"model": TINY_MODEL | {"num_attention_heads": 5}}}, "can't be loaded"),
    ],
)
def test_a_mistake_gives_one_message_and_exit_2(shop, server, records, keys, message):
    result = run_cli("run", shop.recipe(records, **keys), env=os.environ | server)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith(str(shop.folder / "recipe.yaml"))
    assert message in result.stderr
    assert len(result.stderr.splitlines()) <= 2
    assert not (shop.dataset / "latest.json").exists()


def test_a_server_address_without_its_api_is_a_mistake(shop, server):
    wrong = {"PREFECT_API_URL": server["PREFECT_API_URL"].removesuffix("/api")}
    result = run_cli("build", shop.recipe(valid_questions([1])), env=os.environ | server | wrong)
    assert result.returncode == 2
    assert "ends in /api" in result.stderr


def test_a_bad_model_name_fails_before_the_builds_work(shop):
    recipe = shop.recipe(valid_questions([1]), training={"model": "no-one/no-model"}, tokenizer={})
    result = run_cli("run", recipe, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    assert result.returncode == 2
    assert "no-one/no-model" in result.stderr
    assert not (shop.folder / ".goldline" / ".goldline-cache").exists()
