"""Damaged input gives a result or an InputError, never another exception. GOLDLINE_SEEDS=20000 tries far more."""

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
from tests.sources.test_records import FORMS
from tests.training.test_weights import APR_FIELDS, write_apr

SEEDS = range(int(os.environ.get("GOLDLINE_SEEDS", 150)))
PIECES = [
    *(bytes([one]) for one in b"\"'{}[],;:\t\n\r \0\xff\\#&*!?-|>"),
    b"\xef\xbb\xbf",
    b"\xff" * 8,
    b"null",
    b"1e999",
    b"\\ud800",
]
ODD = [None, True, -1, 0, 1.5, 10**30, "", "x", "../x", [], [[]], [None], {}, {"x": {}}, {"1": 1}]


def damaged(data, draw):
    data = bytearray(data)
    for _ in range(draw.choice([1, 1, 2, 5])):
        at, size = draw.randrange(len(data) + 1), draw.choice([0, 1, 1, 4, 40, len(data)])
        data[at : at + size] = draw.choice([b"", draw.choice(PIECES), draw.randbytes(min(size, 8)), data[:size]])
    return bytes(data)


def retyped(value, draw):
    """With one value, somewhere inside, of another type."""
    if not isinstance(value, dict | list) or not value or draw.random() < 0.1:
        return draw.choice(ODD)
    changed, key = value.copy(), draw.choice(list(value) if isinstance(value, dict) else range(len(value)))
    changed[key] = retyped(value[key], draw)
    return changed


def endures(make, read):
    refused, faults = 0, {}
    for seed in SEEDS:
        data = make(random.Random(seed))
        try:
            read(data)
        except InputError:
            refused += 1
        except Exception as error:
            faults.setdefault(repr(error)[:60], (seed, traceback.extract_tb(error.__traceback__)[-1]))
    assert not faults, "\n".join(map(str, faults.items()))
    assert refused


def test_files_of_records(tmp_path):
    def read(data):
        for name in ("a.json", "a.csv"):
            (tmp_path / name).write_bytes(data)
            for found in locate(name, tmp_path, tmp_path / "cache"):
                list(read_fields(found.path, found.name, FIELDS[:1], {}))

    endures(lambda draw: damaged(FORMS[draw.choice(sorted(FORMS))], draw), read)


def test_apr(tmp_path):
    tensors, path = (
        {"token_embd.weight": torch.ones(2, 2), "output_norm.weight": torch.ones(2).half()},
        tmp_path / "m.apr",
    )
    metadata = APR_FIELDS | {"architecture": "llama", "tokenizer.vocabulary": ["a", "b"], "format": "whole"}

    def make(draw):
        if draw.random() < 0.3:
            return write_apr(path, tensors, retyped(metadata, draw)).read_bytes()
        return damaged(write_apr(path, tensors, metadata).read_bytes(), draw)

    def read(data):
        path.write_bytes(data)
        assert all(isinstance(token, str) for token in read_apr(path).tokens)

    endures(make, read)


def test_manifests():
    text = next(ROOT.glob("tests/stored/format-1/shop/versions/*.json")).read_bytes()

    def make(draw):
        if draw.random() < 0.3:
            return damaged(text, draw)
        content = retyped({key: one for key, one in json.loads(text).items() if key != "version"}, draw)
        return json.dumps(content | {"version": version_of(content)} if isinstance(content, dict) else content).encode()

    def read(data):
        manifest = Manifest.from_json(data.decode(errors="replace"), "manifest")
        assert manifest.rows["train"] + sum(file.size + len(file.path) for file in manifest.files) is not None

    endures(make, read)


def test_run_records():
    text = next(ROOT.glob("tests/stored/format-1/shop/runs/*/run.json")).read_bytes()
    endures(
        lambda draw: draw.choice([damaged(text, draw), json.dumps(retyped(json.loads(text), draw)).encode()]),
        lambda data: RunRecord.from_json(data.decode(errors="replace"), "run.json").tokens_per_second,
    )


@pytest.mark.parametrize("form", ["recipe", "entrenar"])
def test_yaml(tmp_path, form):
    texts = (
        [path.read_bytes() for path in sorted(ROOT.glob("examples/*.yaml"))]
        if form == "recipe"
        else [MANIFEST.encode()]
    )
    path = tmp_path / "file.yaml"

    def make(draw):
        path.write_bytes(text := draw.choice(texts))
        return draw.choice([damaged(text, draw), json.dumps(retyped(parse_yaml(path)[0], draw)).encode()])

    def read(data):
        path.write_bytes(data)
        if form == "entrenar":
            path.write_text(entrenar.converted(parse_yaml(path)[0], path, tmp_path, tmp_path, SILENT).text())
        load_recipe(path)

    endures(make, read)
