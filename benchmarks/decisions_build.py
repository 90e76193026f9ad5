"""Time builds of many decision rows against an earlier release of Goldline, and check that both give the same tokens.

    python -m benchmarks.decisions_build [--rows 500000] [--release 7d978af]

The release is taken from this repository's history, and runs on the same libraries. Each build is a whole process,
including Prefect's startup, into an empty store.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import goldline
from benchmarks.decision_rows import TicketGenerator
from benchmarks.processes import measure

ROOT = Path(__file__).parents[1]
TOKENIZER = "sentence-transformers/all-MiniLM-L6-v2"
TARGET = 4
SETTINGS_BY_FILE = {"records.jsonl": {}, "table.csv": {"state": "text", "label": "category"}}


def extract_release(release: str, folder: Path) -> Path:
    """Write the files of a commit to a new folder, and return it."""
    folder.mkdir()
    archive = subprocess.run(["git", "archive", release], cwd=ROOT, check=True, capture_output=True).stdout
    subprocess.run(["tar", "-x"], cwd=folder, input=archive, check=True)
    return folder


def time_build(code: Path, source: Path, store: Path) -> float:
    """Build a source with the Goldline in the folder `code`, and return the seconds."""
    recipe = {"name": "bench", "kind": "decisions", "sources": source.name, "tokenizer": {"name": TOKENIZER}}
    recipe_path = source.with_name("recipe.yaml")
    recipe_path.write_text(json.dumps(recipe | {"decisions": SETTINGS_BY_FILE[source.name]}))
    command = [sys.executable, "-P", "-m", "goldline", "build", recipe_path, "--store", store, "--json"]
    return measure(["env", f"PYTHONPATH={code}", *command]).seconds


def count_equal_rows(first_store: Path, second_store: Path) -> tuple[int, int]:
    """Count the train rows that both builds kept, and those of them whose token ids are equal."""

    def read_ids(store: Path) -> dict[int, bytes]:
        dataset = goldline.open(store / "bench")
        ids = np.split(dataset.tokens("train")[:], dataset.offsets("train")[1:-1])
        positions = dataset.rows("train", ["position"])["position"].to_pylist()
        return {position: row_ids.tobytes() for position, row_ids in zip(positions, ids, strict=True)}

    first, second = read_ids(first_store), read_ids(second_store)
    shared = first.keys() & second.keys()
    return len(shared), sum(first[position] == second[position] for position in shared)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--release", default="7d978af")
    arguments = parser.parse_args()
    os.environ.pop("PREFECT_API_URL", None)
    with tempfile.TemporaryDirectory() as name:
        folder, generator = Path(name), TicketGenerator()
        os.environ["XDG_STATE_HOME"] = name
        release = extract_release(arguments.release, folder / "release")
        # Warm up, so that no timing includes the tokenizer's download or Prefect's first start.
        generator.write_table(folder / "table.csv", 1000)
        for code in (release, ROOT):
            time_build(code, folder / "table.csv", folder / f"warm-{code.name}")

        generator.write_records(folder / "records.jsonl", arguments.rows)
        generator.write_table(folder / "table.csv", arguments.rows)
        for file_name in SETTINGS_BY_FILE:
            stores = folder / f"{file_name}-before", folder / f"{file_name}-now"
            before = time_build(release, folder / file_name, stores[0])
            now = time_build(ROOT, folder / file_name, stores[1])
            shared, equal = count_equal_rows(*stores)
            print(
                f"=> {file_name}: {now:.1f} s against {before:.1f} s, {before / now:.1f} times as fast "
                f"(target {TARGET}); {equal:,} of {shared:,} train rows have the same ids",
                flush=True,
            )


if __name__ == "__main__":
    main()
