"""Inject faults into builds and training runs at random moments, and check that they recover.

    python -m benchmarks.faults [--kills 200] [--others 10] [--flips 3] [--only NAME] [--bucket s3://BUCKET/PATH]

After each fault, every published version must be intact, and the next run must give the same result as an
uninterrupted one. `cache_faults` adds a flipped bit in each kind of cache file, and a full temporary folder. The full
disks and the read-only store are real mounts in a private mount namespace. Without `unshare`, they are skipped.
"""

import argparse
import os
import random
import re
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import goldline
from benchmarks.cache_faults import Trial, prepare_trials
from benchmarks.forks import ForkedJob, Job, run_forked
from benchmarks.processes import GOLDLINE
from goldline.commands.copy import copy
from goldline.files import sha256_of
from goldline.locations.addresses import parse_location
from goldline.progress import SILENT
from goldline.schemas.train import TrainSettings
from goldline.store.layout import DatasetFolder
from goldline.store.runs import Run
from goldline.versions import PACKAGE_ROOT

MODEL = {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 1, "intermediate_size": 64}
TRAIN_SETTINGS = TrainSettings(MODEL, steps=24, batch_size=2, checkpoint_every=3, device="cpu")
EXAMPLE_SOURCES = {"library": "train.jsonl", "almanac": "villages.jsonl"}
FAULTS_THAT_MOUNT = ("full_disk", "read_only", "full_temporary_folder")
PRELOADED_MODULES = (
    "goldline.tasks.build",
    "goldline.training.loop",
    "pandera.pyarrow",
    "transformers.models.llama.modeling_llama",
)


class Scenario:
    """A copy of an example whose store holds an old version, and whose source has grown since then.

    Its two jobs are `build` and `train`. Each is run once without a fault, to record its result and duration.
    """

    def __init__(self, folder: Path, example: str, bucket: str | None) -> None:
        self.folder = folder / example
        self.example = example
        self.bucket = bucket
        shutil.copytree(PACKAGE_ROOT / "examples" / example, self.folder, ignore=shutil.ignore_patterns(".*"))
        self.recipe = self.folder / "recipe.yaml"
        self.source = self.folder / EXAMPLE_SOURCES[example]
        self.new_content = self.source.read_bytes()
        self.old_content = b"".join(self.new_content.splitlines(keepends=True)[:-40])

        self.source.write_bytes(self.old_content)
        self.store = str(self.folder / "first")
        self.old_version = run_forked(self.build)
        self.source.write_bytes(self.new_content)

        self.seconds: dict[str, float] = {}
        self.expected: dict[str, object] = {}
        for job in (self.build, self.train):
            self.reset()
            start = time.monotonic()
            self.expected[job.__name__] = run_forked(job)
            self.seconds[job.__name__] = time.monotonic() - start

    def reset(self, in_bucket: bool = False, path: Path | None = None) -> None:
        """Switch to a new store that holds only the old version, and no cached work."""
        local_store = path or self.folder / "store"
        shutil.rmtree(local_store, ignore_errors=True)
        self.store = f"{self.bucket}/{secrets.token_hex(4)}" if in_bucket else str(local_store)
        old_dataset = self.folder / "first" / self.example

        def copy_old_version() -> None:
            copy(goldline.open(old_dataset), parse_location(self.store), False, SILENT)

        run_forked(copy_old_version)

    def build(self) -> str:
        """Build the dataset, and return its version."""
        return goldline.build(self.recipe, store=self.store, workers=1).version

    def train(self) -> list[object]:
        """Train on the latest version, and return the checksum of the weights and the logged losses."""
        dataset = goldline.open(f"{self.store}/{self.example}")
        run: Run = import_module("goldline.training.loop").train(dataset, TRAIN_SETTINGS)
        return [sha256_of(run.model / "model.safetensors"), [line.loss for line in run.metrics()]]

    def assert_recovers(self, job: Job) -> None:
        """Check that every published version is intact, and that running the job again gives the expected result."""

        def verify_and_rerun() -> object:
            folder = DatasetFolder.of(f"{self.store}/{self.example}")
            valid_versions = (self.old_version, self.expected["build"])
            assert folder.latest() in valid_versions, "no uninterrupted build gives the latest version"
            for version in folder.versions():
                problems = goldline.open(f"{folder}@{version}").verify()
                assert not problems, problems
            return job()

        assert run_forked(verify_and_rerun) == self.expected[job.__name__], "the next run gave a different result"


# A fault takes a scenario, a job, a random generator, and whether to use a store in the bucket. It returns a label
# for how the job ended, or None if the job finished before the fault could affect it.
Fault = Callable[[Scenario, Job, random.Random, bool], str | None]


def kill_job(scenario: Scenario, job: Job, rng: random.Random, in_bucket: bool) -> str | None:
    """Send SIGKILL at a random moment of the job."""
    scenario.reset(in_bucket)
    child = ForkedJob.start(job)
    slowdown = 1.5 if in_bucket else 1
    time.sleep(rng.uniform(0, scenario.seconds[job.__name__] * slowdown))
    os.kill(child.pid, signal.SIGKILL)
    if child.wait():
        return None
    scenario.assert_recovers(job)
    return "killed"


def fill_disk(scenario: Scenario, job: Job, rng: random.Random, in_bucket: bool) -> str | None:
    """Run the job on a disk that has between 4 kB and 2 MB free."""
    disk = scenario.folder / "disk"
    disk.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "none", disk], check=True)
    try:
        scenario.reset(path=disk / "store")
        size = shutil.disk_usage(disk).used + rng.randrange(4096, 2 << 20)
        subprocess.run(["mount", "-o", f"remount,size={size}", disk], check=True)
        outcome = ForkedJob.start(job).wait()
        subprocess.run(["mount", "-o", "remount,size=64m", disk], check=True)
        if "result" in outcome:
            return None
        # A training run checks before its first step that the final model will fit.
        assert re.search("No space left|the final model will take", str(outcome.get("refused"))), outcome
        scenario.assert_recovers(job)
    finally:
        subprocess.run(["umount", disk], check=True)
    return "refused"


def mount_read_only(scenario: Scenario, job: Job, rng: random.Random, in_bucket: bool) -> str | None:
    """Run the job on a store that is mounted read-only."""
    scenario.reset()
    subprocess.run(["mount", "--bind", "-o", "ro", scenario.store, scenario.store], check=True)
    outcome = ForkedJob.start(job).wait()
    subprocess.run(["umount", scenario.store], check=True)
    assert "Read-only" in str(outcome.get("refused")), outcome
    scenario.assert_recovers(job)
    return "refused"


def truncate_source(scenario: Scenario, job: Job, rng: random.Random, in_bucket: bool) -> str | None:
    """Cut the source back to its old content during the first half of a build."""
    scenario.reset()
    child = ForkedJob.start(job)
    time.sleep(rng.uniform(0, scenario.seconds["build"] / 2))
    with scenario.source.open("r+b") as file:
        file.truncate(len(scenario.old_content))
    outcome = child.wait()
    scenario.source.write_bytes(scenario.new_content)
    is_explained = re.search("changed (while it was read|during the build)", str(outcome.get("refused")))
    assert "result" in outcome or is_explained, outcome
    scenario.assert_recovers(job)
    return "built one state of it" if "result" in outcome else "refused"


def press_ctrl_c(scenario: Scenario, job: Job, rng: random.Random, in_bucket: bool) -> str | None:
    """Send SIGINT to a whole `goldline build` command, including its Prefect server.

    Half of the signals are timed from the start of the command, and half from when the build takes its lock.
    """
    scenario.reset()
    command = [*GOLDLINE, "build", scenario.recipe, "--store", scenario.store]
    locks = Path(scenario.store, scenario.example, ".claims")
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, process_group=0
    ) as process:
        if rng.random() < 0.5:
            time.sleep(rng.uniform(0.5, 6))
        else:
            while not any(locks.iterdir()) and process.poll() is None:
                time.sleep(0.02)
            time.sleep(rng.uniform(0, scenario.seconds["build"]))
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGINT)
        _, stderr = process.communicate(timeout=60)
    if process.returncode == 0:
        return None
    assert "Traceback" not in stderr, stderr
    scenario.assert_recovers(job)
    return "stopped"


@dataclass(frozen=True)
class Experiment:
    """A fault, the jobs that it is injected into in turn, and how many times it must take effect."""

    name: str
    fault: Fault
    job_names: Sequence[str]
    count: int
    use_bucket: bool = False

    def run(self, scenarios: Sequence[Scenario], rng: random.Random) -> int:
        """Inject the fault into random scenarios, print how the jobs ended, and return the number of failed checks."""
        tally = Counter[str]()
        failures = 0
        while tally.total() < self.count:
            job_name = self.job_names[tally.total() % len(self.job_names)]
            scenario = rng.choice(scenarios)
            in_bucket = self.use_bucket and tally.total() % 10 < 2
            try:
                ending = self.fault(scenario, getattr(scenario, job_name), rng, in_bucket)
            except AssertionError as error:
                print(f"FAILED: {self.name} {job_name} {scenario.example}: {str(error)[-1200:]}", file=sys.stderr)
                ending = "FAILED"
                failures += 1
            if ending:  # A fault that came too late to matter does not count.
                label = f"{job_name} in a bucket" if in_bucket else job_name
                tally[f"{label} {ending}"] += 1
        print(f"{self.name}: {dict(sorted(tally.items()))}")
        return failures


def repeat_trial(name: str, trial: Trial, count: int, rng: random.Random) -> int:
    """Run a trial of `cache_faults` several times, print how they ended, and return the number of failed checks."""
    tally = Counter[str]()
    for _ in range(count):
        try:
            tally[trial(rng)] += 1
        except AssertionError as error:
            print(f"FAILED: {name}: {str(error)[-1200:]}", file=sys.stderr)
            tally["FAILED"] += 1
    print(f"{name}: {dict(sorted(tally.items()))}")
    return tally["FAILED"]


def enter_mount_namespace() -> bool:
    """Restart in a private mount namespace, where mounting needs no privileges. Return False if that fails."""
    is_inside = "GOLDLINE_OWN_MOUNTS" in os.environ
    unshare = ["unshare", "--map-root-user", "--mount"]
    if not is_inside and shutil.which("unshare") and subprocess.run([*unshare, "true"]).returncode == 0:
        command = [*unshare, sys.executable, "-u", "-m", "benchmarks.faults", *sys.argv[1:]]
        os.execvpe(command[0], command, os.environ | {"GOLDLINE_OWN_MOUNTS": "1"})
    return is_inside


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200, help="how many jobs to kill")
    parser.add_argument("--others", type=int, default=10, help="how many times to inject each of the other faults")
    parser.add_argument("--flips", type=int, default=3, help="how many bits to flip in each kind of cache file")
    parser.add_argument("--only", default="", help="a regular expression; run only the faults whose names contain it")
    parser.add_argument("--bucket", help="an S3 address, for a fifth of the kills and for the caches of a bucket")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    skipped = () if enter_mount_namespace() else FAULTS_THAT_MOUNT
    if skipped:
        print(f"Skipping {', '.join(skipped)}: they need mounts, and `unshare` can't make a mount namespace here.")

    def is_wanted(name: str) -> bool:
        return name not in skipped and bool(re.search(args.only, name))

    os.environ.setdefault("GOLDLINE_LEASE_SECONDS", "3")
    for module in PRELOADED_MODULES:
        import_module(module)
    experiments = [
        Experiment("killed", kill_job, ["build", "train"], args.kills, use_bucket=bool(args.bucket)),
        Experiment("full_disk", fill_disk, ["build", "train"], args.others),
        Experiment("read_only", mount_read_only, ["build", "train"], args.others),
        Experiment("changed_source", truncate_source, ["build"], args.others),
        Experiment("ctrl_c", press_ctrl_c, ["build"], args.others),
    ]
    rng = random.Random(args.seed)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = os.environ["XDG_STATE_HOME"] = folder
        failures = 0
        if experiments := [experiment for experiment in experiments if is_wanted(experiment.name)]:
            scenarios = [Scenario(Path(folder), example, args.bucket) for example in EXAMPLE_SOURCES]
            failures += sum(experiment.run(scenarios, rng) for experiment in experiments)
        with prepare_trials(Path(folder, "caches"), args.bucket) as trials:
            for name in filter(is_wanted, trials):
                count = args.flips if name.startswith("flipped") else args.others
                failures += repeat_trial(name, trials[name], count, rng)
    sys.exit(f"{failures} failed" if failures else 0)


if __name__ == "__main__":
    main()
