"""Goldline as others install it. Its libraries come from this environment, so nothing is downloaded but setuptools."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.conftest import ROOT

pytestmark = pytest.mark.slow


THE_OTHERS = """
import goldline
from goldline.config.json_schema import SCHEMA_PATH
from goldline.commands.init.examples import copy_example

assert SCHEMA_PATH.is_file()
for name in ("almanac", "rooms", "support"):
    recipe = copy_example(name, None)
    overrides = {"train.steps": 1} | ({"train.sft_first.steps": 1} if name == "rooms" else {})
    goldline.build(recipe, workers=1)
    print(goldline.train(recipe, overrides=overrides).record.settings.objective)
"""


def call(*arguments, **options):
    result = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_it_runs_the_examples_beside_a_users_own_flows_and_tasks(tmp_path, lacking, hub_model, origin):
    if not shutil.which("git"):
        lacking("needs git")
    source, home, project = (tmp_path / name for name in ("source", "environment", "project"))
    unwanted = shutil.ignore_patterns(".*", "*.egg-info", "__pycache__", "build", "dist", "*_data")
    shutil.copytree(ROOT, source, symlinks=True, ignore=unwanted)
    if origin == "wheel":
        call(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", source)
        (package,) = tmp_path.glob("dist/*.whl")
    else:
        git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@localhost"]
        for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
            call(*git, *step)
        package = f"git+{source.as_uri()}"
    call(sys.executable, "-m", "venv", "--without-pip", home)
    call(sys.executable, "-m", "pip", "--python", home / "bin" / "python", "install", "--no-deps", package)
    (next(home.glob("lib/*/site-packages")) / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(source)
    call(home / "bin" / "goldline", "init", "--example", "library", project)
    for name in ("flows", "tasks", "schemas"):
        (project / name).mkdir()
        (project / name / "__init__.py").write_text("raise SystemExit('the wrong package')")
    recipe = project / "recipe.yaml"
    recipe.write_text(recipe.read_text().replace("steps: 600", "steps: 2").replace("tokens: 64", "tokens: 2"))

    options = {"cwd": project, "env": os.environ | {"PYTHONPATH": str(project)}}
    assert str(home) in call(home / "bin" / "python", "-c", "import goldline.flows as f; print(f.__file__)", **options)
    summary = call(home / "bin" / "goldline", "run", "recipe.yaml", **options)
    assert "586 records read" in summary
    assert "Execution accuracy" in summary
    call(home / "bin" / "goldline", "report", ".goldline/library", **options)
    assert "tie-at-limit" in (project / "library-report.html").read_text()
    hub_model("sentence-transformers/all-MiniLM-L6-v2")
    assert call(home / "bin" / "python", "-c", THE_OTHERS, **options).split() == ["pretrain", "sdpo", "decide"]
