"""Fixtures for the tests of commands."""

import json

import jsonschema
import pytest
import yaml

from goldline.config.json_schema import SCHEMA_PATH
from tests.shop import invoke_cli


@pytest.fixture
def init(tmp_path, monkeypatch):
    """Return a function that runs `goldline init` in an empty working folder, and returns the parsed recipe."""
    here = tmp_path / "here"
    here.mkdir()
    monkeypatch.chdir(here)

    def run(*arguments):
        recipe = yaml.safe_load((here / invoke_cli("init", *arguments).strip()).read_text())
        jsonschema.validate(recipe, json.loads(SCHEMA_PATH.read_text()))
        return recipe

    return run
