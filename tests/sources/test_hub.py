"""Sources on the Hugging Face Hub, against a local fake.

The Hub's libraries read its URL when they are imported, so each test builds in a process of its own.
"""

import io
import json
import os
import subprocess
import sys
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import goldline
from goldline.locations.cache_entries import is_intact_hub_file
from tests.conftest import ROOT
from tests.corpus import documents, prose
from tests.engine.test_damaged_cache import flip_bit
from tests.shop import ledger
from tests.sources.hub_server import REPOSITORY, Hub

pytestmark = pytest.mark.slow

BUILD_SCRIPT = """
import json, sys, goldline
from goldline.sources.fetch import http
http.RETRY_DELAYS = (0.01,) * 5
for recipe in sys.stdin:
    try:
        print(json.dumps(goldline.build(recipe.strip()).address), flush=True)
    except (goldline.InputError, OSError) as error:
        print(json.dumps(f"{type(error).__name__}: {error}"), flush=True)
"""


@pytest.fixture
def hub():
    with Hub() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def build(hub, corpus, tmp_path):
    """Yield a function that builds from the fake Hub, and returns the dataset or else the error's text."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_ENDPOINT": hub.url, "GOLDLINE_VIEWER_URL": hub.url, "HF_HOME": str(tmp_path / "hf")}
    environment |= {"HF_HUB_DISABLE_TELEMETRY": "1", "no_proxy": "127.0.0.1"}
    with subprocess.Popen(
        [sys.executable, "-c", BUILD_SCRIPT], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
    ) as process:

        def run_build(recipe_keys=None, **source):
            recipe = corpus.recipe(sources=[{"path": f"hf://datasets/{REPOSITORY}", **source}], **(recipe_keys or {}))
            print(recipe, file=process.stdin, flush=True)
            reply = json.loads(process.stdout.readline())
            return goldline.open(reply) if reply.startswith("/") else reply

        yield run_build


def to_parquet(records):
    content = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(records), content)
    return content.getvalue()


def test_a_splits_files_are_loaded_and_their_commit_is_recorded(hub, build, tmp_path):
    files = {f"train-{n}.parquet": to_parquet(documents(range(5 * n, 5 * n + 5))) for n in range(2)}
    old_commit = hub.commit(files | {"test.parquet": to_parquet(documents([90]))})
    assert "set `from_split` to one of: train, test" in build()
    dataset = build(from_split="train")
    assert [(file.name, file.records, file.revision) for file in dataset.manifest.sources] == [
        (f"{REPOSITORY}/default/train/train-{n}.parquet", 5, old_commit) for n in range(2)
    ]
    for path in (tmp_path / "hf").glob("hub/*/snapshots/*/train-0.parquet"):
        flip_bit(path)
    assert not is_intact_hub_file(path)
    assert build(from_split="train").version == dataset.version
    assert list(ledger(build(from_split="train", limit=7))) == [f"d{n}" for n in range(7)]

    new_commit = hub.commit({"train.csv": b"id,text\n007,NA\n008,2024-01-01\n009,x\n"})
    table = build(limit=2)
    assert table.rows("train").select(["id", "text"]).to_pydict() == {
        "id": ["007", "008"],
        "text": ["NA", "2024-01-01"],
    }
    assert table.manifest.sources[0].revision == new_commit
    assert build(from_split="train", revision=old_commit).manifest.sources == dataset.manifest.sources

    assert "does not serve this dataset at revision" in build(revision="nowhere")
    assert "InputError: " in build(path="hf://datasets/made-up/absent")
    assert "config 'other' not found" in build(config="other")
    assert hub.pages == []

    card = b"---\nconfigs:\n- config_name: default\n  data_files: train.csv\n  quotechar: '~'\n---\n"
    hub.commit({"README.md": card, "train.csv": b"id,text\na,~one, two~\n"})
    assert build().rows("train")["text"].to_pylist() == ["one, two"]

    assert dataset.warnings == []
    assert "most rows of test will be trained on" in build(from_split="test", revision=old_commit).warnings[0]
    hub.commit({"a.csv": b"text\none\n", "b.csv": b"text\ntwo\n", "c.jsonl": b'{"text": "three"}\n'})
    for _ in range(2):  # The second build finds the files in the cache.
        assert "skipped c.jsonl" in build().warnings[0]
    configs = [{"config_name": name, "data_files": f"{name}.csv"} for name in ("default", "french")]
    card = f"---\n{yaml.safe_dump({'configs': configs})}---\n".encode()
    hub.commit({"README.md": card, "default.csv": b"text\none\n", "french.csv": b"text\nun\n"})
    assert "was read, and not french" in build().warnings[0]


def test_the_human_ai_example_keeps_the_versions_of_a_text_together(hub, build):
    (source,) = yaml.safe_load((ROOT / "examples/human-ai.yaml").read_text())["sources"]
    records = [{"doc_id": f"acad_0001@{author}", "text": f"{prose(1)} {author}"} for author in ("chunk_2", "model")]
    hub.commit({"train.parquet": to_parquet(records)})
    assert build(**source | {"path": f"hf://datasets/{REPOSITORY}"}).rows("train")["id"].to_pylist() == [
        record["doc_id"] for record in records
    ]


def test_the_viewer_is_paged_when_the_files_are_down(hub, build):
    hub.files_down, hub.failures, hub.max_page_bytes = True, [429, 500, 502, 503, 504], 60_000
    hub.rows = documents(range(250))
    hub.rows[120]["text"], hub.rows[130]["text"] = prose("long", 5000), prose("too long", 20_000)
    dataset = build()
    assert [page for page in hub.pages if page[1] > 1] == [(0, 100), (100, 100), (200, 50)]
    assert dataset.rows("train").select(["id", "text"]).to_pylist() == hub.rows[:130] + hub.rows[131:]
    (dropped,) = (line for line in dataset.ledger().to_pylist() if line["reason"])
    assert (dropped["position"], dropped["reason"], "the viewer truncated text" in dropped["detail"]) == (
        130,
        "invalid",
        True,
    )
    assert dataset.manifest.sources[0].revision == "f" * 40

    assert "can't serve a pinned revision" in build(revision="main")
    assert "Outage: made-up/model: the Hub can't be reached" in build({"tokenizer": {"name": "made-up/model"}})
    hub.partial = True
    assert "has only the first 250 rows" in build()
    assert build(limit=110).manifest.rows["read"] == 110
    hub.failures = [429] * 9
    assert "TransientError: hf://datasets/made-up/notes: the dataset viewer answers 429" in build(limit=120)
