"""Building a text corpus, beside datatrove, `datasets` and a bare gigatoken loop. It takes half an hour or more.

    python -m benchmarks.text PEERS_PYTHON FOLDER... [--parts PART...]

The corpus is gathered from the folders. All is timed as whole processes, with Prefect's start included. Goldline
gets one file. The peers get a file for each core, since they would otherwise use only one.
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
from pathlib import Path

import httpx
import numpy as np

import goldline
from benchmarks import corpus
from benchmarks.peers import CORES, TOKENIZER
from benchmarks.processes import GOLDLINE, Measured, measure
from goldline.flows.server import QUIET
from goldline.locations.addresses import parse_location
from goldline.store.layout import CACHE

SIZE = int(os.environ.get("CORPUS_BYTES", 10**9))
SMALL_DOCUMENTS, SMALL_BYTES = SIZE // 1000, 200
BY_SHARD = ("validate", "inspect", "split", "tokenize", "write")


class Bench:
    def __init__(self, folder: Path, peers: str) -> None:
        self.folder, self.peers, self.store = folder, peers, folder / "store"
        self.added = b""  # What a refresh appends.

    def write(self, name: str, lines: Sequence[bytes]) -> None:
        (self.folder / f"{name}.jsonl").write_bytes(b"".join(lines))
        (self.folder / name).mkdir()
        for part in range(CORES):
            (self.folder / name / f"{part}.jsonl").write_bytes(b"".join(lines[part::CORES]))

    def build(self, name: str, near: bool, fresh: bool = True, flags: Sequence[str] = ()) -> Measured:
        recipe = {"name": "bench", "kind": "text", "sources": f"{name}.jsonl", "tokenizer": {"name": TOKENIZER}}
        (self.folder / "recipe.yaml").write_text(json.dumps(recipe | {"text": {"near_duplicates": near}}))
        if fresh:
            shutil.rmtree(self.store, ignore_errors=True)
        os.sync()
        return measure([*GOLDLINE, "build", self.folder / "recipe.yaml", "--store", self.store, "--json", *flags])

    def ours(self, name: str, near: bool) -> float:
        """The median of three."""
        runs = [self.build(name, near) for _ in range(3)]
        times = ", ".join(f"{run.seconds:.1f}" for run in runs)
        reasons, peak = json.loads(runs[0].output)["reasons"], max(run.bytes for run in runs) / 1e9
        print(
            f"goldline, {name}, near check {'on' if near else 'off'}: {times} s; peak {peak:.2f} GB; dropped {reasons}"
        )
        return statistics.median(run.seconds for run in runs)

    def peer(self, peer: str, name: str) -> float:
        os.sync()
        script, out, began = Path(__file__).with_name("peers.py"), self.folder / "out", time.perf_counter()
        done = subprocess.run([self.peers, "-P", script, peer, self.folder / name, out], capture_output=True, text=True)
        seconds = time.perf_counter() - began
        if done.returncode:
            raise SystemExit(f"{peer} failed:\n{done.stderr[-3000:]}")
        shutil.rmtree(out)
        print(f"{peer}, {name}: {seconds:.1f} s")
        return seconds

    def done(self) -> dict[str, int]:
        return {name: len(list((self.store / CACHE / name).iterdir())) for name in BY_SHARD}

    def phases(self, total: float) -> str:
        """Of the last build, from the times at which each stage last wrote."""
        ends = {
            name: (self.store / CACHE / name).stat().st_mtime
            for name in (*BY_SHARD[:3], "repeated-keys", *BY_SHARD[3:])
        }
        times = dict(zip(list(ends)[1:], np.diff(list(ends.values())), strict=True))
        times = {"start, validate and end": total - sum(times.values()), **times}
        return ", ".join(f"{name} {seconds:.0f} s" for name, seconds in times.items())


def first_bytes(lines: Sequence[bytes], size: int) -> Sequence[bytes]:
    return lines[: int(np.searchsorted(np.cumsum(list(map(len, lines))), size)) + 1]


def refresh_once(bench: Bench, near: bool) -> None:
    source = bench.folder / "whole.jsonl"
    size, full, before = source.stat().st_size, bench.build("whole", near), bench.done()
    with source.open("ab") as file:
        file.write(bench.added)
    again = bench.build("whole", near, fresh=False)
    os.truncate(source, size)
    redone = {name: count - before[name] for name, count in bench.done().items()}
    print(
        f"=> refresh, near check {'on' if near else 'off'}: {again.seconds:.1f} s against {full.seconds:.1f} s, ",
        end="",
    )
    print(f"{again.seconds / full.seconds:.0%} (aim 15%); of {before['tokenize']} shards, redone: {redone}")


def loader(bench: Bench, context: int = 1024, batch: int = 32, steps: int = 5000) -> None:
    dataset, draw, began = goldline.open(bench.store / "bench"), np.random.default_rng(0), time.perf_counter()
    ours = dataset.loader("train", context=context, batch_size=batch, epochs=None)
    print(f"opening the loader, which checks the files' checksums: {time.perf_counter() - began:.1f} s")
    dataset.tokens("train")[:].tofile(bench.folder / "train.bin")
    data = np.memmap(bench.folder / "train.bin", np.uint16, "r")

    def plain() -> Iterator[object]:
        while True:
            starts = draw.integers(len(data) - context, size=batch)
            yield [np.stack([data[at + n : at + n + context].astype(np.int64) for at in starts]) for n in (0, 1)]

    def speed(batches: Iterator[object]) -> float:
        began = time.perf_counter()
        for _ in range(steps):
            next(batches)
        return steps * batch * context / (time.perf_counter() - began) / 1e6

    rivals = iter(ours), plain()
    mine, theirs = np.median([list(map(speed, rivals)) for _ in range(5)], axis=0)
    print(
        f"=> loader: {mine:.0f} million tokens a second (target 50); {mine / theirs:.1f} times a memmap loop (target 1)"
    )


@contextmanager
def server(home: Path) -> Iterator[None]:
    """A lasting Prefect server with all its services, as `prefect server start` gives."""
    with socket.create_server(("127.0.0.1", 0)) as door:
        port = door.getsockname()[1]
    start = [sys.executable, "-m", "prefect", "server", "start", "--host", "127.0.0.1", "--port", str(port), "--no-ui"]
    environment = os.environ | QUIET | {"PREFECT_HOME": str(home)}
    with subprocess.Popen(start, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            with httpx.Client(transport=httpx.HTTPTransport(retries=9)) as client:
                client.get(f"http://127.0.0.1:{port}/api/health", timeout=120).raise_for_status()
            os.environ["PREFECT_API_URL"] = f"http://127.0.0.1:{port}/api"
            yield
        finally:
            os.environ.pop("PREFECT_API_URL", None)
            process.terminate()


def peers(bench: Bench) -> None:
    off = bench.ours("whole", False)
    print(f"where the time goes: {bench.phases(off)}")
    print(f"=> {off / bench.peer('gigatoken_loop', 'whole'):.1f} times as long as the bare loop")
    print(f"=> {bench.peer('datatrove', 'whole') / off:.1f} times datatrove (target 10)")
    print(f"=> {bench.peer('datasets_map', 'whole') / off:.1f} times datasets.map (target 7)")
    on, minhash = bench.ours("whole", True), 10 * bench.peer("datatrove_minhash", "tenth")
    print(f"=> near check on: {minhash / on:.1f} times ten runs of datatrove with MinHash on a tenth (target 20)")


def scaling(bench: Bench) -> None:
    tenth, whole = bench.ours("tenth", False), bench.ours("whole", False)
    print(f"=> ten times the data takes {whole / tenth:.1f} times as long (target at most 11)")
    loader(bench)


def refresh(bench: Bench) -> None:
    with server(bench.folder / "prefect"):
        refresh_once(bench, False)
        refresh_once(bench, True)


def small(bench: Bench) -> None:
    off, on, theirs = bench.ours("small", False), bench.ours("small", True), bench.peer("datatrove", "small")
    print(f"=> small documents: {theirs / off:.1f} times datatrove (target 3); with the near check, {theirs / on:.1f}")


def bucket(bench: Bench) -> None:
    """Below the address in BUCKET, and then on the Ray cluster in RAY."""
    with server(bench.folder / "prefect"):
        for name, more in (("folder", None), ("bucket", []), ("Ray", ["--ray", os.environ["RAY"]])):
            store = parse_location(bench.store if more is None else f"{os.environ['BUCKET']}/{secrets.token_hex(4)}")
            built = bench.build("whole", True, flags=["--store", str(store), *(more or [])])
            dataset, cache = (sum(one.size for one in (store / part).entries()) / 1e9 for part in ("bench", CACHE))
            version = json.loads(built.output)["version"]
            print(f"=> {name}: {built.seconds:.0f} s; {version}; dataset {dataset:.2f} GB, cache {cache:.2f} GB")


PARTS = {part.__name__: part for part in (peers, scaling, refresh, small, bucket)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--parts", nargs="*", choices=PARTS)
    asked = parser.parse_args()
    os.environ.pop("PREFECT_API_URL", None)
    with tempfile.TemporaryDirectory() as folder:
        bench, lines = Bench(Path(folder), asked.python), corpus.gather(asked.folders, SIZE * 101 // 100)
        whole = first_bytes(lines, SIZE)
        bench.added = b"".join(lines[len(whole) :])
        bench.write("whole", whole)
        bench.write("tenth", first_bytes(lines, SIZE // 10))
        bench.write("small", list(corpus.snippets(lines, SMALL_DOCUMENTS, SMALL_BYTES)))
        print(f"{len(whole):,} documents in {SIZE:,} bytes; {CORES} cores")
        del lines, whole
        os.environ["XDG_STATE_HOME"] = folder
        bench.build("tenth", False)  # Fetches the tokenizer, and has Prefect's first start behind it.
        for part in asked.parts or [name for name in PARTS if name != "bucket"]:
            PARTS[part](bench)


if __name__ == "__main__":
    main()
