"""Time text builds against datatrove, `datasets` and a bare gigatoken loop. This takes half an hour or more.

    python -m benchmarks.text PEERS_PYTHON FOLDER... [--parts PART...]

The corpus is gathered from the folders, and CORPUS_BYTES sets its size (1 GB by default). Every build is timed as a
whole process, including Prefect's startup. Goldline gets one input file. The peers get one file for each core,
because they would otherwise use only one core.
"""

import argparse
import json
import os
import secrets
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import httpx
import numpy as np

import goldline
from benchmarks import corpus
from benchmarks.generated_text import Rewording
from benchmarks.peers import CORES, TOKENIZER
from benchmarks.processes import GOLDLINE, Measurement, measure
from goldline.flows.server import QUIET_SETTINGS
from goldline.locations.addresses import parse_location
from goldline.store.layout import CACHE_FOLDER

CORPUS_BYTES = int(os.environ.get("CORPUS_BYTES", 10**9))
SMALL_DOCUMENT_COUNT = CORPUS_BYTES // 1000
SMALL_DOCUMENT_CHARS = 200
SMALL_FILE_COUNT = 3000
ROWS_PER_SMALL_FILE = 18
LARGE_CORPUS_COPIES = 10

PHASES = {
    "start, hash and read": "validate",
    "filter, split and fingerprint": "split",
    "find candidate pairs": "containment-pairs",
    "compare texts": "compare-texts",
    "tokenize": "tokenize",
    "write files": "write",
}
"""The phases of a build, in order, each with the folder of the cache that it writes to last."""
PER_SHARD_STEPS = ("validate", "inspect", "split", "tokenize", "write")


class TextBenchmark:
    """A temporary folder of corpora, on which Goldline and its peers are run."""

    def __init__(self, folder: Path, peers_python: str) -> None:
        self.folder = folder
        self.peers_python = peers_python
        self.store = folder / "store"
        self.refresh_lines = b""  # The refresh benchmark appends these to the corpus.
        self.last_start_time = self.last_end_time = 0.0

    def write_corpus(self, name: str, lines: Sequence[bytes]) -> None:
        """Write a corpus twice: as one file for Goldline, and as a folder with a file per core for the peers."""
        (self.folder / f"{name}.jsonl").write_bytes(b"".join(lines))
        (self.folder / name).mkdir()
        for core in range(CORES):
            (self.folder / name / f"{core}.jsonl").write_bytes(b"".join(lines[core::CORES]))

    def build(
        self, name: str, *, near_duplicates: bool, leaks: str = "broad", fresh: bool = True, flags: Sequence[str] = ()
    ) -> Measurement:
        """Measure one `goldline build` of the named corpus. With `fresh`, the store and its cache are deleted first."""
        recipe = {
            "name": "bench",
            "kind": "text",
            "store": str(self.store),
            "sources": name if name == "files" else f"{name}.jsonl",
            "tokenizer": {"name": TOKENIZER},
            "text": {"near_duplicates": near_duplicates},
            "split": {"leaks": leaks},
        }
        (self.folder / "recipe.yaml").write_text(json.dumps(recipe))
        if fresh:
            shutil.rmtree(self.store, ignore_errors=True)
        os.sync()
        self.last_start_time = time.time()
        measurement = measure([*GOLDLINE, "build", self.folder / "recipe.yaml", "--json", *flags])
        self.last_end_time = time.time()
        return measurement

    def time_goldline(self, name: str, *, near_duplicates: bool) -> float:
        """Build the named corpus three times from scratch, print the results, and return the median seconds."""
        runs = [self.build(name, near_duplicates=near_duplicates) for _ in range(3)]
        times = ", ".join(f"{run.seconds:.1f}" for run in runs)
        reasons = json.loads(runs[0].output)["reasons"]
        peak_gb = max(run.bytes for run in runs) / 1e9
        print(f"goldline, {name}, {_near_label(near_duplicates)}: {times} s; peak {peak_gb:.2f} GB; dropped {reasons}")
        return statistics.median(run.seconds for run in runs)

    def time_peer(self, peer: str, name: str) -> float:
        """Run a function of `peers.py` once on the named corpus, and print and return the seconds."""
        os.sync()
        output = self.folder / "out"
        command = [self.peers_python, "-P", str(Path(__file__).with_name("peers.py")), peer]
        start = time.perf_counter()
        process = subprocess.run([*command, self.folder / name, output], capture_output=True, text=True)
        seconds = time.perf_counter() - start
        if process.returncode:
            raise SystemExit(f"{peer} failed:\n{process.stderr[-3000:]}")
        shutil.rmtree(output)
        print(f"{peer}, {name}: {seconds:.1f} s")
        return seconds

    def count_cached_shards(self) -> dict[str, int]:
        """Count the results that the build cache holds for each per-shard step."""
        return {step: len(list((self.store / CACHE_FOLDER / step).iterdir())) for step in PER_SHARD_STEPS}

    def describe_phases(self) -> str:
        """Divide the last build's time among its phases, going by when each of them last wrote to the cache."""
        folders = {phase: self.store / CACHE_FOLDER / step for phase, step in PHASES.items()}
        end_times = {phase: folder.stat().st_mtime for phase, folder in folders.items() if folder.exists()}
        end_times["publish and report"] = self.last_end_time
        durations = np.diff([self.last_start_time, *end_times.values()])
        return "; ".join(f"{phase} {seconds:.0f} s" for phase, seconds in zip(end_times, durations, strict=True))


def _near_label(near_duplicates: bool) -> str:
    return "near check on" if near_duplicates else "near check off"


@contextmanager
def prefect_server(prefect_home: Path) -> Iterator[None]:
    """Run `prefect server start` with all its services, and point the builds inside the block at it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    options = ["--host", "127.0.0.1", "--port", str(port), "--no-ui"]
    command = [sys.executable, "-m", "prefect", "server", "start", *options]
    environment = os.environ | QUIET_SETTINGS | {"PREFECT_HOME": str(prefect_home)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            with httpx.Client(transport=httpx.HTTPTransport(retries=9)) as client:
                client.get(f"http://127.0.0.1:{port}/api/health", timeout=120).raise_for_status()
            os.environ["PREFECT_API_URL"] = f"http://127.0.0.1:{port}/api"
            yield
        finally:
            os.environ.pop("PREFECT_API_URL", None)
            process.terminate()


def compare_with_peers(bench: TextBenchmark) -> None:
    """Compare a build of the whole corpus with each peer, without and then with near-duplicate detection."""
    seconds = bench.time_goldline("whole", near_duplicates=False)
    print(f"where the time goes: {bench.describe_phases()}")
    print(f"=> {seconds / bench.time_peer('gigatoken_loop', 'whole'):.1f} times as long as the bare loop (target 2)")
    print(f"=> {bench.time_peer('datatrove', 'whole') / seconds:.1f} times datatrove (target 23)")
    print(f"=> {bench.time_peer('datasets_map', 'whole') / seconds:.1f} times datasets.map (target 7)")
    near_seconds = bench.time_goldline("whole", near_duplicates=True)
    speedup = 10 * bench.time_peer("datatrove_minhash", "tenth") / near_seconds
    print(f"=> near check on: {speedup:.1f} times ten runs of datatrove with MinHash on a tenth (target 45)")


def measure_scaling(bench: TextBenchmark) -> None:
    """Compare builds of a tenth of the corpus and of all of it, and then measure the loader on the result."""
    tenth_seconds = bench.time_goldline("tenth", near_duplicates=False)
    whole_seconds = bench.time_goldline("whole", near_duplicates=False)
    print(f"=> ten times the data takes {whole_seconds / tenth_seconds:.1f} times as long (target at most 11)")
    _measure_loader(bench)


def _measure_loader(bench: TextBenchmark, context: int = 1024, batch_size: int = 32, steps: int = 5000) -> None:
    """Compare the loader's throughput on the last build with that of random windows from a memory-mapped file."""
    dataset = goldline.open(bench.store / "bench")
    start = time.perf_counter()
    loader = dataset.loader("train", context=context, batch_size=batch_size, epochs=None)
    print(f"opening the loader, which checks the files' checksums: {time.perf_counter() - start:.1f} s")
    dataset.tokens("train")[:].tofile(bench.folder / "train.bin")
    tokens = np.memmap(bench.folder / "train.bin", np.uint16, "r")
    rng = np.random.default_rng(0)

    def memmap_batches() -> Iterator[object]:
        while True:
            offsets = rng.integers(len(tokens) - context, size=batch_size)
            yield [
                np.stack([tokens[offset + shift : offset + shift + context].astype(np.int64) for offset in offsets])
                for shift in (0, 1)  # The inputs, and then the targets.
            ]

    def million_tokens_per_second(batches: Iterator[object]) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            next(batches)
        return steps * batch_size * context / (time.perf_counter() - start) / 1e6

    candidates = iter(loader), memmap_batches()
    rounds = [[million_tokens_per_second(batches) for batches in candidates] for _ in range(5)]
    speed, memmap_speed = np.median(rounds, axis=0)
    print(
        f"=> loader: {speed:.0f} million tokens a second (target 50); "
        f"{speed / memmap_speed:.1f} times a memmap loop (target 1)"
    )


def measure_refresh(bench: TextBenchmark) -> None:
    """Compare a full build with a rebuild after the source has grown by 1%, on a running Prefect server."""
    source = bench.folder / "whole.jsonl"
    original_size = source.stat().st_size
    with prefect_server(bench.folder / "prefect"):
        for near_duplicates in (False, True):
            full = bench.build("whole", near_duplicates=near_duplicates)
            with source.open("ab") as file:
                file.write(bench.refresh_lines)
            _measure_rebuild(bench, "whole", full, near_duplicates=near_duplicates, target=0.2)
            os.truncate(source, original_size)


def _measure_rebuild(
    bench: TextBenchmark, name: str, full: Measurement, *, near_duplicates: bool, target: float
) -> None:
    """Build a corpus that has grown since its full build, and print the share of that build's time that it takes."""
    cached_before = bench.count_cached_shards()
    refresh = bench.build(name, near_duplicates=near_duplicates, fresh=False)
    redone = {step: count - cached_before[step] for step, count in bench.count_cached_shards().items()}
    print(
        f"=> refresh, {_near_label(near_duplicates)}: {refresh.seconds:.1f} s against {full.seconds:.1f} s, "
        f"{refresh.seconds / full.seconds:.0%} (target {target:.0%}); peak {refresh.bytes / 1e9:.2f} GB; "
        f"of {cached_before['tokenize']} shards, redone: {redone}"
    )
    print(f"where the time goes: {bench.describe_phases()}")


def measure_large_corpus(bench: TextBenchmark) -> None:
    """Compare builds of one and of ten reworded copies of the corpus, and refresh the larger after 1% more text.

    This part needs about forty times the corpus's size on disk.
    """
    with (bench.folder / "whole.jsonl").open("rb") as file:
        lines = file.readlines()
    document_count = len(lines)
    lines += bench.refresh_lines.splitlines(keepends=True)
    rewording = Rewording(lines)

    def append(name: str, copies: int, start: int, stop: int) -> None:
        with (bench.folder / f"{name}.jsonl").open("ab") as file:
            file.writelines(rewording.copies(copies, start, stop))

    append("one-copy", 1, 0, document_count)
    append("large", LARGE_CORPUS_COPIES, 0, document_count)
    with prefect_server(bench.folder / "prefect"):
        one_copy_seconds = bench.time_goldline("one-copy", near_duplicates=True)
        full = bench.build("large", near_duplicates=True)
        print(
            f"=> {LARGE_CORPUS_COPIES} copies: {full.seconds:.0f} s, {full.seconds / one_copy_seconds:.1f} times as "
            f"long as one (target at most 11); peak {full.bytes / 1e9:.2f} GB (target under 3)"
        )
        append("large", LARGE_CORPUS_COPIES, document_count, len(lines))
        _measure_rebuild(bench, "large", full, near_duplicates=True, target=0.05)
    (bench.folder / "large.jsonl").unlink()


def measure_small_documents(bench: TextBenchmark) -> None:
    """Compare Goldline with datatrove on many short documents, where the cost per row dominates."""
    seconds = bench.time_goldline("small", near_duplicates=False)
    near_seconds = bench.time_goldline("small", near_duplicates=True)
    peer_seconds = bench.time_peer("datatrove", "small")
    print(
        f"=> small documents: {peer_seconds / seconds:.1f} times datatrove (target 3); "
        f"with the near check, {peer_seconds / near_seconds:.1f}"
    )


def measure_small_files(bench: TextBenchmark) -> None:
    """Compare a folder of many small files with the same rows in one file."""
    with (bench.folder / "small.jsonl").open("rb") as lines:
        contents = [b"".join(islice(lines, ROWS_PER_SMALL_FILE)) for _ in range(SMALL_FILE_COUNT)]
    (bench.folder / "files").mkdir()
    for number, content in enumerate(contents):
        (bench.folder / "files" / f"{number:04}.jsonl").write_bytes(content)
    (bench.folder / "joined.jsonl").write_bytes(b"".join(contents))
    ratio = bench.time_goldline("files", near_duplicates=True) / bench.time_goldline("joined", near_duplicates=True)
    print(f"=> {SMALL_FILE_COUNT:,} small files take {ratio:.1f} times as long as one file (target at most 2)")


def measure_leak_rules(bench: TextBenchmark) -> None:
    """Compare the default leak rules with `leaks: exact`. The builds alternate, since the machine's speed drifts."""
    seconds: dict[str, list[float]] = {"broad": [], "exact": []}
    for leaks in ("broad", "exact", "exact", "broad", "broad", "exact"):
        run = bench.build("whole", near_duplicates=True, leaks=leaks)
        seconds[leaks].append(run.seconds)
        reasons = json.loads(run.output)["reasons"]
        print(f"goldline, leaks: {leaks}: {run.seconds:.1f} s; peak {run.bytes / 1e9:.2f} GB; dropped {reasons}")
    added = statistics.median(seconds["broad"]) / statistics.median(seconds["exact"]) - 1
    print(f"=> the broad leak rules add {added:.0%} to a build with the near check on (target at most 20%)")


def measure_cache_size(bench: TextBenchmark) -> None:
    """Compare the source's size with that of the cached files that are not also the dataset's own, as hard links."""
    bench.build("whole", near_duplicates=True)
    store = parse_location(bench.store)
    dataset_bytes = sum(entry.size for entry in (store / "bench").list_files())
    cache_bytes = sum(entry.size for entry in (store / CACHE_FOLDER).list_files() if entry.links == 1)
    source_bytes = (bench.folder / "whole.jsonl").stat().st_size
    print(
        f"=> the dataset is {dataset_bytes / source_bytes:.2f} times the source, "
        f"and the cache beyond it {cache_bytes / source_bytes:.2f} times (target at most 1)"
    )


def measure_bucket(bench: TextBenchmark) -> None:
    """Build into a local folder, then under the S3 address in $BUCKET, and then there on the Ray cluster in $RAY."""
    with prefect_server(bench.folder / "prefect"):
        for label, flags in (("folder", []), ("bucket", []), ("Ray", ["--ray", os.environ["RAY"]])):
            address = bench.store if label == "folder" else f"{os.environ['BUCKET']}/{secrets.token_hex(4)}"
            store = parse_location(address)
            build = bench.build("whole", near_duplicates=True, flags=["--store", str(store), *flags])
            dataset_gb = sum(entry.size for entry in (store / "bench").list_files()) / 1e9
            cache_gb = sum(entry.size for entry in (store / CACHE_FOLDER).list_files()) / 1e9
            version = json.loads(build.output)["version"]
            print(f"=> {label}: {build.seconds:.0f} s; {version}; dataset {dataset_gb:.2f} GB, cache {cache_gb:.2f} GB")


PARTS = {
    "peers": compare_with_peers,
    "scaling": measure_scaling,
    "refresh": measure_refresh,
    "small": measure_small_documents,
    "files": measure_small_files,
    "leaks": measure_leak_rules,
    "large": measure_large_corpus,
    "cache": measure_cache_size,
    "bucket": measure_bucket,
}
DEFAULT_PARTS = ("peers", "scaling", "refresh", "small", "files", "leaks", "cache")


def write_corpora(bench: TextBenchmark, folders: Sequence[Path]) -> None:
    """Write the corpora `whole`, `tenth` and `small`, and set aside 1% more text for the refresh."""
    lines = corpus.gather_lines(folders, CORPUS_BYTES * 101 // 100)
    whole = _take_bytes(lines, CORPUS_BYTES)
    bench.refresh_lines = b"".join(lines[len(whole) :])
    bench.write_corpus("whole", whole)
    bench.write_corpus("tenth", _take_bytes(lines, CORPUS_BYTES // 10))
    bench.write_corpus("small", list(corpus.cut_snippets(lines, SMALL_DOCUMENT_COUNT, SMALL_DOCUMENT_CHARS)))
    print(f"{len(whole):,} documents in {CORPUS_BYTES:,} bytes; {CORES} cores")


def _take_bytes(lines: Sequence[bytes], size: int) -> Sequence[bytes]:
    """Return the fewest leading lines that hold at least `size` bytes."""
    line_ends = np.cumsum([len(line) for line in lines])
    return lines[: int(np.searchsorted(line_ends, size)) + 1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="the Python of an environment in which the peers are installed")
    parser.add_argument("folders", nargs="+", type=Path, help="the folders to gather text from")
    parser.add_argument("--parts", nargs="*", choices=PARTS, help="the parts to run (default: all but large, bucket)")
    args = parser.parse_args()
    os.environ.pop("PREFECT_API_URL", None)
    with tempfile.TemporaryDirectory() as folder:
        bench = TextBenchmark(Path(folder), args.python)
        write_corpora(bench, args.folders)
        os.environ["XDG_STATE_HOME"] = folder
        # Warm up, so that no timing includes the tokenizer's download, numba's compiling or Prefect's first start.
        bench.build("tenth", near_duplicates=False)
        for part in args.parts or DEFAULT_PARTS:
            PARTS[part](bench)


if __name__ == "__main__":
    main()
