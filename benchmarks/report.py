"""Time the HTML report on a dataset of a million rows, and on the library example.

    python -m benchmarks.report

The large dataset is made by repeating the example's rows. This needs Chromium.
"""

import math
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from playwright.sync_api import sync_playwright

import goldline
from benchmarks.processes import GOLDLINE, measure
from goldline.files import sha256_of
from goldline.store.layout import VERSIONS_FOLDER

ROWS = 1_000_000
RECIPE = Path(__file__).parent.parent / "examples" / "library" / "recipe.yaml"


def store_enlarged_version(small: goldline.Dataset) -> str:
    """Store a version in which the dataset's rows are repeated to reach `ROWS`, and return its address."""
    manifest = small.manifest
    repeats = math.ceil(ROWS / manifest.rows["read"])
    files = []
    for file in manifest.files:
        if file.path.endswith(".parquet"):
            table = pq.read_table(small.path(file))
            path = small.folder / f"{file.path}.large"
            offsets = np.repeat(np.arange(repeats) * manifest.rows["read"], len(table))
            positions = pa.array(np.tile(table["position"].to_numpy(), repeats) + offsets)
            table = pa.concat_tables([table] * repeats)
            pq.write_table(table.set_column(table.column_names.index("position"), "position", positions), path)
            file = replace(file, path=f"{file.path}.large", sha256=sha256_of(path))
        files.append(file)
    large = replace(manifest, files=files, rows={key: count * repeats for key, count in manifest.rows.items()})
    small.home.version_file(VERSIONS_FOLDER, large.version).write(large.to_json())
    return f"{small.folder}@{large.version}"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        small = goldline.build(RECIPE, store=folder)
        out = Path(folder, "report.html")
        write_seconds = []
        for address in (small.address, store_enlarged_version(small)):
            measurement = measure([*GOLDLINE, "report", address, "--out", out])
            start = time.perf_counter()
            page.goto(out.as_uri())
            page.fill("#findings input", "books")
            write_seconds.append(measurement.seconds)
            print(
                f"{goldline.open(address).manifest.rows['read']:>9,} rows: written in {measurement.seconds:.1f} s, "
                f"{out.stat().st_size / 1e6:.1f} MB, opened and searched in {time.perf_counter() - start:.1f} s"
            )
        print(f"The large report takes {write_seconds[1] / write_seconds[0]:.1f} times as long to write.")


if __name__ == "__main__":
    main()
