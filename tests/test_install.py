"""Install Goldline from a wheel and from git, as a user would, and run the examples.

The dependencies come from the current environment, so setuptools is the only package that is downloaded.
"""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.conftest import ROOT

pytestmark = pytest.mark.slow


RUN_OTHER_EXAMPLES = """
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


def run(*arguments, **options):
    """Run a command, check that it succeeds, and return its standard output."""
    result = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_examples_run_in_a_project_that_has_its_own_flows_and_tasks(tmp_path, skip_missing, require_hub_model, origin):
    if not shutil.which("git"):
        skip_missing("needs git")
    source, venv, project = (tmp_path / name for name in ("source", "environment", "project"))
    ignored = shutil.ignore_patterns(".*", "*.egg-info", "__pycache__", "build", "dist", "*_data")
    shutil.copytree(ROOT, source, symlinks=True, ignore=ignored)
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", source)
        (package,) = tmp_path.glob("dist/*.whl")
    else:
        git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@localhost"]
        for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
            run(*git, *step)
        package = f"git+{source.as_uri()}"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(sys.executable, "-m", "pip", "--python", venv / "bin" / "python", "install", "--no-deps", package)
    # Make the current environment's libraries importable in the new one.
    (next(venv.glob("lib/*/site-packages")) / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(source)
    run(venv / "bin" / "goldline", "init", "--example", "library", project)
    for name in ("flows", "tasks", "schemas"):
        (project / name).mkdir()
        (project / name / "__init__.py").write_text("raise SystemExit('the wrong package')")
    recipe = project / "recipe.yaml"
    recipe.write_text(recipe.read_text().replace("steps: 600", "steps: 2").replace("tokens: 64", "tokens: 2"))

    options = {"cwd": project, "env": os.environ | {"PYTHONPATH": str(project)}}
    assert str(venv) in run(venv / "bin" / "python", "-c", "import goldline.flows as f; print(f.__file__)", **options)
    summary = run(venv / "bin" / "goldline", "run", "recipe.yaml", **options)
    assert "572 records read" in summary
    assert "Execution accuracy" in summary
    run(venv / "bin" / "goldline", "report", ".goldline/library", **options)
    assert "tie-at-limit" in (project / "library-report.html").read_text()
    require_hub_model("sentence-transformers/all-MiniLM-L6-v2")
    assert run(venv / "bin" / "python", "-c", RUN_OTHER_EXAMPLES, **options).split() == ["pretrain", "sdpo", "decide"]
