"""The few parts of Prefect that Goldline uses outside its public API, and what happens without them."""

import json
import os

import pytest

from tests.shop import run_cli, start_python, valid_questions

pytestmark = pytest.mark.slow

USE_INTERNALS = """
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from goldline.flows import internals

EventsWorker.drain_all = lambda: print("events")
APILogWorker.drain_all = lambda: print("logs")
internals.flush_events_and_logs()
print(type(internals.create_server_app()).__name__)
"""

HIDE_INTERNALS = """
import builtins, os, pathlib

real_import = builtins.__import__

def import_without_internals(name, globals=None, *arguments, **options):
    if name.startswith("prefect.") and (globals or {}).get("__name__") == "goldline.flows.internals":
        pathlib.Path(os.environ["REFUSED"], name).touch()
        raise ImportError(name)
    return real_import(name, globals, *arguments, **options)

builtins.__import__ = import_without_internals
"""


def test_the_installed_prefect_has_the_internals(tmp_path):
    output, _ = start_python(USE_INTERNALS, PREFECT_HOME=str(tmp_path)).communicate()
    assert output.split()[:3] == ["events", "logs", "FastAPI"]


def test_a_build_works_with_a_prefect_that_lacks_them(shop, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(HIDE_INTERNALS)
    (refused := tmp_path / "refused").mkdir()
    python_path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": python_path, "REFUSED": str(refused)}
    result = run_cli("build", shop.recipe(valid_questions(range(3))), "--json", env=environment)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["rows"]["train"] == 3
    assert len(list(refused.iterdir())) == 3
