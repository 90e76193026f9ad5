"""The part of the fault run that damages each kind of cache file, and that fills the temporary folder.

`benchmarks.faults` runs these trials. Each must end with the clean result, or with a clear error after which the next
build gives the clean result.
"""

import json
import os
import random
import secrets
import shutil
import sqlite3
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from benchmarks.forks import ForkedJob, run_forked
from benchmarks.processes import GOLDLINE
from goldline.engine.s3_cache import S3Cache
from goldline.files import user_cache
from goldline.locations.addresses import parse_location
from goldline.locations.disk import Disk
from goldline.locations.protocol import Location
from goldline.progress import SILENT
from goldline.store.layout import CACHE_FOLDER
from goldline.tasks.build import build_without_prefect
from goldline.tasks.plan import make_plan
from goldline.tasks.release import release_if_unchanged
from goldline.versions import PACKAGE_ROOT

# At 18 MB, this database is sorted in temporary files, and its digest is recorded.
_LARGE_DATABASE = """
    CREATE TABLE notes (id INTEGER PRIMARY KEY, stars INTEGER, body TEXT);
    WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM n WHERE x < 4500)
    INSERT INTO notes SELECT x, x % 10, printf('%04000d', x) FROM n;
"""
_LARGE_QUESTIONS = {
    "How many different notes are there?": "SELECT count(*) FROM (SELECT body FROM notes GROUP BY body)",
    "Which 2,000 notes have the fewest stars?": "SELECT body FROM notes ORDER BY stars LIMIT 2000",
}
"""The first gold is sound and needs a temporary file. The second has a tie, which only such a file can show."""
_SOURCE_CACHES = {"digests", "downloads", "unpacked", "s3", "verdicts"}
"""The folders of the cache that don't hold work units."""


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments: object) -> None:
        pass


@contextmanager
def serve_folder(folder: Path) -> Iterator[str]:
    """Serve a folder's files on loopback until the block ends, and yield their base URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_QuietHandler, directory=str(folder))) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


class CacheScenario:
    """A text-to-SQL dataset that uses every cache: it has a download, an archive and a large database.

    With `bucket`, its store, its work units and one source are in the bucket, as they are in a build on Ray.
    """

    def __init__(self, folder: Path, url: str, bucket: str | None = None) -> None:
        self.folder = folder
        self.store = parse_location(f"{bucket}/{secrets.token_hex(4)}" if bucket else folder / "store")
        sources = [f"{url}/test.jsonl", "notes.jsonl"]
        if bucket:
            source = self.store.parent / f"{self.store.name}-source" / "notes.jsonl"
            run_forked(lambda: source.upload(folder / "notes.jsonl"))
            sources[1] = str(source)
        self.recipe = folder / ("bucket.yaml" if bucket else "disk.yaml")
        recipe = {"name": "notes", "kind": "sql", "sources": sources, "tokenizer": {"train": 400}, "workers": 1}
        self.recipe.write_text(json.dumps(recipe | {"sql": {"databases": ["library.zip", "large"]}}))
        self.expected = run_forked(self.build)

    @staticmethod
    def write_sources(folder: Path) -> None:
        """Write the questions and the databases that the scenarios share."""
        library = PACKAGE_ROOT / "examples" / "library"
        (folder / "large").mkdir(parents=True)
        shutil.copy2(library / "test.jsonl", folder)
        shutil.make_archive(str(folder / "library"), "zip", library / "databases")
        with closing(sqlite3.connect(folder / "large" / "notes.sqlite")) as connection:
            connection.executescript(_LARGE_DATABASE)
        records = [{"question": question, "db_id": "notes", "query": sql} for question, sql in _LARGE_QUESTIONS.items()]
        (folder / "notes.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in records))

    def build(self) -> str:
        """Build the dataset, read and verify all its files, and return its version."""
        plan = make_plan(self.recipe, str(self.store))
        if self.store.remote:
            plan = replace(plan, cache=S3Cache(self.store / CACHE_FOLDER))
        dataset = release_if_unchanged(plan, SILENT) or build_without_prefect(plan, SILENT)
        plan.cache.remove_downloads()
        for file in dataset.manifest.files:
            dataset.path(file)
        assert not dataset.verify(), dataset.verify()
        return dataset.version

    def forget(self, work_units: bool) -> None:
        """Remove the build record, and perhaps the work units, so that the next build reads what is behind them."""
        builds, cache = self.store / "notes" / "builds", self.store / CACHE_FOLDER
        builds.remove(file.key for file in builds.list_files() if file.key != "receipts.json")
        if work_units:
            cache.remove(file.key for file in cache.list_files() if file.key.split("/")[0] not in _SOURCE_CACHES)


@dataclass(frozen=True)
class CacheKind:
    """One kind of cache file, and what must be removed before a build reads it."""

    name: str
    pattern: str
    """A pattern for the paths of the files within the store. A `*` also matches slashes."""
    in_bucket: bool = False
    is_local_copy: bool = False
    """Whether the files are in this machine's copy of a store in a bucket."""
    behind: str = ""
    """What spares a build from reading the files: the `record` of the last build, or also its `work` units."""

    def flip_bit(self, scenario: CacheScenario, rng: random.Random) -> str:
        """Damage one of the files, build again, and return how that ended."""
        seed = rng.random()

        def damage() -> None:
            child_rng = random.Random(seed)
            folder: Location = Disk(scenario.store.local) if self.is_local_copy else scenario.store
            keys = [file.key for file in folder.list_files() if file.size and self._matches(file.key)]
            assert keys, f"no file matches {self.pattern}"
            _flip_bit(folder / child_rng.choice(keys), scenario.folder / "damaged", child_rng)
            if self.behind:
                scenario.forget(work_units=self.behind == "work")

        run_forked(damage)
        outcome = ForkedJob.start(scenario.build).wait()
        if "does not match its checksum" in str(outcome.get("refused")):
            assert run_forked(scenario.build) == scenario.expected, "the next build gave a different result"
            return "refused"
        assert outcome == {"result": scenario.expected}, outcome
        return "clean result"

    def _matches(self, key: str) -> bool:
        is_source_cache = key.split("/")[1] in _SOURCE_CACHES
        wants_work_unit = self.pattern.startswith(f"{CACHE_FOLDER}/*/")
        return fnmatchcase(key, self.pattern) and not (wants_work_unit and is_source_cache)


CACHE_KINDS = (
    CacheKind("verdicts", f"{CACHE_FOLDER}/verdicts/*", behind="work"),
    CacheKind("digests", f"{CACHE_FOLDER}/digests/*", behind="record"),
    CacheKind("work_index", f"{CACHE_FOLDER}/*/*/index.json", behind="record"),
    CacheKind("work_table", f"{CACHE_FOLDER}/*/*/*.arrow", behind="record"),
    CacheKind("work_summary", f"{CACHE_FOLDER}/*/*/summary.json", behind="record"),
    CacheKind("download", f"{CACHE_FOLDER}/downloads/*/*/*"),
    CacheKind("download_index", f"{CACHE_FOLDER}/downloads/*/current.json"),
    CacheKind("unpacked_file", f"{CACHE_FOLDER}/unpacked/*/*.sqlite"),
    CacheKind("unpacked_index", f"{CACHE_FOLDER}/unpacked/*/.index.json"),
    CacheKind("attachment", "notes/files/database-*"),
    CacheKind("published_file", "notes/files/[!d]*"),
    CacheKind("build_record", "notes/builds/*"),
    CacheKind("bucket_receipts", "notes/builds/receipts.json", in_bucket=True),
    CacheKind("bucket_work_index", f"{CACHE_FOLDER}/*/*/index.json", in_bucket=True, behind="record"),
    CacheKind("bucket_work_output", f"{CACHE_FOLDER}/*/*/[0-9a-f]*", in_bucket=True, behind="record"),
    CacheKind("bucket_local_copy", "notes/files/[!.]*", in_bucket=True, is_local_copy=True),
    CacheKind("source_mirror", f"{CACHE_FOLDER}/s3/*/objects/*/notes.jsonl", in_bucket=True, is_local_copy=True),
    CacheKind("source_mirror_index", f"{CACHE_FOLDER}/s3/*/tags.jsonl", in_bucket=True, is_local_copy=True),
)


def _flip_bit(file: Location, scratch: Path, rng: random.Random) -> None:
    """Flip a bit in a byte that isn't padding. A local file keeps its inode, its size and its modification time."""
    stored = file.read()
    assert stored
    content = bytearray(stored.data)
    while not content[position := rng.randrange(len(content))]:
        pass
    content[position] ^= 1 << rng.randrange(8)
    if file.remote:
        scratch.write_bytes(content)
        file.upload(scratch)
        return
    status = file.local.stat()
    file.local.write_bytes(content)
    os.utime(file.local, ns=(status.st_atime_ns, status.st_mtime_ns))


def flip_bit_in_prefect_database(scenario: CacheScenario, rng: random.Random) -> str:
    """Damage the saved empty database of the temporary Prefect server, and run `goldline build`."""
    command = [*GOLDLINE, "build", scenario.recipe, "--store", str(scenario.store)]
    if not any(user_cache().glob("prefect-*.db")):
        subprocess.run(command, capture_output=True, check=True)
    _flip_bit(Disk(max(user_cache().glob("prefect-*.db"), key=os.path.getmtime)), scenario.folder / "damaged", rng)
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    assert str(scenario.expected) in finished.stdout, finished.stdout
    return "clean result"


def fill_temporary_folder(scenario: CacheScenario, rng: random.Random) -> str:
    """Audit the large database while the temporary folder has between 64 kB and 8 MB free."""
    scenario.forget(work_units=True)
    shutil.rmtree(scenario.store.local / CACHE_FOLDER / "verdicts")
    temporary = scenario.folder / "temporary"
    temporary.mkdir(exist_ok=True)
    size = rng.randrange(64 << 10, 8 << 20)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "none", temporary], check=True)
    # SQLite reads these variables when it is loaded, so the build can't be a fork of this process.
    environment = os.environ | {"TMPDIR": str(temporary), "SQLITE_TMPDIR": str(temporary)}
    code = "import sys, goldline; goldline.build(sys.argv[1], store=sys.argv[2])"
    command = [sys.executable, "-c", code, str(scenario.recipe), str(scenario.store)]
    finished = subprocess.run(command, env=environment, capture_output=True, text=True)
    subprocess.run(["umount", temporary], check=True)
    assert "Free some space in the temporary folder" in finished.stderr, finished.stderr or "the build succeeded"
    assert run_forked(scenario.build) == scenario.expected, "the next build gave a different result"
    return "refused"


Trial = Callable[[random.Random], str]


@contextmanager
def prepare_trials(folder: Path, bucket: str | None) -> Iterator[dict[str, Trial]]:
    """Build the scenarios, and yield each trial by name. Without a bucket, those that need one are left out."""
    CacheScenario.write_sources(folder)
    with serve_folder(folder) as url:
        on_disk = CacheScenario(folder, url)
        in_bucket = CacheScenario(folder, url, bucket) if bucket else None
        trials: dict[str, Trial] = {"full_temporary_folder": partial(fill_temporary_folder, on_disk)}
        for kind in CACHE_KINDS:
            if scenario := in_bucket if kind.in_bucket else on_disk:
                trials[f"flipped_{kind.name}"] = partial(kind.flip_bit, scenario)
        yield trials | {"flipped_prefect_database": partial(flip_bit_in_prefect_database, on_disk)}
