"""Fuzz tests: damaged input must give a result or an InputError, and never any other exception.

Set GOLDLINE_SEEDS=20000 to try many more inputs than the usual run does.
"""

import json
import os
import random
import traceback

import pytest
import torch

from goldline import InputError
from goldline.commands.init import entrenar
from goldline.config.load import load_recipe
from goldline.config.yaml import parse_yaml
from goldline.kinds.fields import read_fields
from goldline.kinds.text.kind import FIELDS
from goldline.progress import SILENT
from goldline.schemas.manifest import Manifest, version_of
from goldline.schemas.run import RunRecord
from goldline.sources.fetch.locate import locate
from goldline.training.models.weights.apr import read_apr
from tests.commands.test_init import MANIFEST
from tests.conftest import ROOT
from tests.sources.test_records import SAMPLE_FILES
from tests.training.test_weights import APR_FIELDS, write_apr

SEEDS = range(int(os.environ.get("GOLDLINE_SEEDS", 150)))
SYNTAX_FRAGMENTS = [
    *(bytes([byte]) for byte in b"\"'{}[],;:\t\n\r \0\xff\\#&*!?-|>"),
    b"\xef\xbb\xbf",
    b"\xff" * 8,
    b"null",
    b"1e999",
    b"\\ud800",
]
UNEXPECTED_VALUES = [None, True, -1, 0, 1.5, 10**30, "", "x", "../x", [], [[]], [None], {}, {"x": {}}, {"1": 1}]


def damage_bytes(data, rng):
    """Delete, overwrite or insert bytes at a few random places."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        start = rng.randrange(len(data) + 1)
        size = rng.choice([0, 1, 1, 4, 40, len(data)])
        replacements = [b"", rng.choice(SYNTAX_FRAGMENTS), rng.randbytes(min(size, 8)), data[:size]]
        data[start : start + size] = rng.choice(replacements)
    return bytes(data)


def replace_one_value(value, rng):
    """Return a copy of a JSON value in which one value, at any depth, is one of `UNEXPECTED_VALUES`."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.1:
        return rng.choice(UNEXPECTED_VALUES)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    changed = value.copy()
    changed[key] = replace_one_value(value[key], rng)
    return changed


def assert_only_input_errors(make_input, read):
    """Read one input for each seed. Fail if any raises something other than an InputError, or if none is rejected."""
    rejected_count = 0
    crashes = {}
    for seed in SEEDS:
        data = make_input(random.Random(seed))
        try:
            read(data)
        except InputError:
            rejected_count += 1
        except Exception as error:
            crashes.setdefault(repr(error)[:60], (seed, traceback.extract_tb(error.__traceback__)[-1]))
    assert not crashes, "\n".join(map(str, crashes.items()))
    assert rejected_count


def test_a_damaged_source_file_is_read_or_rejected(tmp_path):
    def make_input(rng):
        return damage_bytes(SAMPLE_FILES[rng.choice(sorted(SAMPLE_FILES))], rng)

    def read(data):
        for name in ("a.json", "a.csv"):
            (tmp_path / name).write_bytes(data)
            for file in locate(name, tmp_path, tmp_path / "cache"):
                list(read_fields(file.path, file.name, FIELDS[:1], {}))

    assert_only_input_errors(make_input, read)


def test_a_damaged_apr_file_is_read_or_rejected(tmp_path):
    path = tmp_path / "m.apr"
    tensors = {"token_embd.weight": torch.ones(2, 2), "output_norm.weight": torch.ones(2).half()}
    metadata = APR_FIELDS | {"architecture": "llama", "tokenizer.vocabulary": ["a", "b"], "format": "whole"}

    def make_input(rng):
        if rng.random() < 0.3:
            return write_apr(path, tensors, replace_one_value(metadata, rng)).read_bytes()
        return damage_bytes(write_apr(path, tensors, metadata).read_bytes(), rng)

    def read(data):
        path.write_bytes(data)
        assert all(isinstance(token, str) for token in read_apr(path).tokens)

    assert_only_input_errors(make_input, read)


def test_a_damaged_manifest_is_rejected_unless_its_counts_and_paths_have_the_right_types():
    original = next(ROOT.glob("tests/stored/format-1/shop/versions/*.json")).read_bytes()
    fields = {key: value for key, value in json.loads(original).items() if key != "version"}

    def make_input(rng):
        if rng.random() < 0.3:
            return damage_bytes(original, rng)
        changed = replace_one_value(fields, rng)
        if isinstance(changed, dict):  # With a matching version, only the type checks can reject it.
            changed = changed | {"version": version_of(changed)}
        return json.dumps(changed).encode()

    def read(data):
        manifest = Manifest.from_json(data.decode(errors="replace"), "manifest")
        assert {"train", "validation", "test", "dropped"} <= manifest.rows.keys()
        assert all(isinstance(count, int) for count in [*manifest.rows.values(), *manifest.tokens.values()])
        assert all(isinstance(file.size, int) and isinstance(file.path, str) for file in manifest.files)

    assert_only_input_errors(make_input, read)


def test_a_damaged_run_record_is_read_or_rejected():
    original = next(ROOT.glob("tests/stored/format-1/shop/runs/*/run.json")).read_bytes()

    def make_input(rng):
        damaged = damage_bytes(original, rng)
        return rng.choice([damaged, json.dumps(replace_one_value(json.loads(original), rng)).encode()])

    def read(data):
        record = RunRecord.from_json(data.decode(errors="replace"), "run.json")
        assert isinstance(record.tokens_per_second, float)

    assert_only_input_errors(make_input, read)


@pytest.mark.parametrize("file_format", ["recipe", "entrenar"])
def test_a_damaged_yaml_file_is_read_or_rejected(tmp_path, file_format):
    if file_format == "recipe":
        originals = [example.read_bytes() for example in sorted(ROOT.glob("examples/*.yaml"))]
    else:
        originals = [MANIFEST.encode()]
    path = tmp_path / "file.yaml"

    def make_input(rng):
        original = rng.choice(originals)
        path.write_bytes(original)
        damaged = damage_bytes(original, rng)
        return rng.choice([damaged, json.dumps(replace_one_value(parse_yaml(path)[0], rng)).encode()])

    def read(data):
        path.write_bytes(data)
        if file_format == "entrenar":
            path.write_text(entrenar.convert_manifest(parse_yaml(path)[0], path, tmp_path, tmp_path, SILENT).text())
        load_recipe(path)

    assert_only_input_errors(make_input, read)
