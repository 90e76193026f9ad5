"""Builds and trainings that are killed, starved or disturbed at random moments.

    python -m benchmarks.faults [--kills 200] [--others 10] [--bucket s3://BUCKET/PATH]

After each fault, every published version must be whole, and the next run must give what an unbroken one gives. The full
disk and the read-only store are real mounts, in a namespace of this process's own, so they need Linux and `unshare`.
"""

import argparse
import json
import os
import random
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import goldline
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
TRAINING = TrainSettings(MODEL, steps=24, batch_size=2, checkpoint_every=3, device="cpu")
EXAMPLES = {"library": "train.jsonl", "almanac": "villages.jsonl"}
LIBRARIES = (
    "goldline.tasks.build",
    "goldline.training.loop",
    "pandera.pyarrow",
    "transformers.models.llama.modeling_llama",
)

Job = Callable[[], object]


@dataclass
class Child:
    """A fork of this process, which has imported everything and run nothing, so that no kill falls in an import."""

    pid: int
    pipe: int

    @classmethod
    def doing(cls, job: Job) -> "Child":
        ours, theirs = os.pipe()
        if pid := os.fork():
            os.close(theirs)
            return cls(pid, ours)
        try:
            outcome = {"result": job()}
        except (goldline.InputError, OSError) as error:
            outcome = {"refused": str(error)}
        except BaseException:
            outcome = {"crashed": traceback.format_exc()}
        os.write(theirs, json.dumps(outcome).encode())
        os._exit(0)

    def outcome(self) -> dict[str, object]:
        """Empty if it was killed."""
        with os.fdopen(self.pipe, "rb") as pipe:
            written = pipe.read()
        os.waitpid(self.pid, 0)
        return dict(json.loads(written or b"{}"))


def result(job: Job) -> object:
    if "result" not in (outcome := Child.doing(job).outcome()):
        raise AssertionError(outcome)
    return outcome["result"]


class Scene:
    """A store with an old version, whose source has since grown."""

    def __init__(self, folder: Path, example: str, bucket: str | None) -> None:
        self.folder, self.example, self.bucket = folder / example, example, bucket
        shutil.copytree(PACKAGE_ROOT / "examples" / example, self.folder, ignore=shutil.ignore_patterns(".*"))
        self.recipe, self.source = self.folder / "recipe.yaml", self.folder / EXAMPLES[example]
        self.new = self.source.read_bytes()
        self.old = b"".join(self.new.splitlines(keepends=True)[:-40])
        self.source.write_bytes(self.old)
        self.store = str(self.folder / "first")
        self.first = result(self.build)
        self.source.write_bytes(self.new)
        self.seconds, self.expected = {}, {}
        for job in (self.build, self.train):
            self.reset()
            began, self.expected[job.__name__] = time.monotonic(), result(job)
            self.seconds[job.__name__] = time.monotonic() - began

    def reset(self, remote: bool = False, at: Path | None = None) -> None:
        """To the old version, with no cached work."""
        shutil.rmtree(store := at or self.folder / "store", ignore_errors=True)
        self.store = f"{self.bucket}/{secrets.token_hex(4)}" if remote else str(store)
        first = self.folder / "first" / self.example
        result(lambda: copy(goldline.open(first), parse_location(self.store), False, SILENT).sent)

    def build(self) -> str:
        return goldline.build(self.recipe, store=self.store, workers=1).version

    def train(self) -> list[object]:
        dataset = goldline.open(f"{self.store}/{self.example}")
        run: Run = import_module("goldline.training.loop").train(dataset, TRAINING)
        return [sha256_of(run.model / "model.safetensors"), [line.loss for line in run.metrics()]]

    def check(self, job: Job) -> None:
        def go_on() -> object:
            folder = DatasetFolder.of(f"{self.store}/{self.example}")
            assert folder.latest() in (self.first, self.expected["build"]), "the latest version is no unbroken run's"
            assert not [fault for one in folder.versions() for fault in goldline.open(f"{folder}@{one}").verify()]
            return job()

        assert result(go_on) == self.expected[job.__name__], "the next run gave another result"


def killed(scene: Scene, job: Job, draw: random.Random, remote: bool) -> str | None:
    scene.reset(remote)
    child = Child.doing(job)
    time.sleep(draw.uniform(0, scene.seconds[job.__name__] * (1.5 if remote else 1)))
    os.kill(child.pid, signal.SIGKILL)
    if child.outcome():
        return None
    scene.check(job)
    return "killed"


def full_disk(scene: Scene, job: Job, draw: random.Random, remote: bool) -> str | None:
    (disk := scene.folder / "disk").mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "none", disk], check=True)
    try:
        scene.reset(at=disk / "store")
        size = shutil.disk_usage(disk).used + draw.randrange(4096, 2 << 20)
        subprocess.run(["mount", "-o", f"remount,size={size}", disk], check=True)
        outcome = Child.doing(job).outcome()
        subprocess.run(["mount", "-o", "remount,size=64m", disk], check=True)
        if "result" in outcome:
            return None
        assert "No space left" in str(outcome.get("refused")), outcome
        scene.check(job)
    finally:
        subprocess.run(["umount", disk], check=True)
    return "refused"


def read_only(scene: Scene, job: Job, draw: random.Random, remote: bool) -> str | None:
    scene.reset()
    subprocess.run(["mount", "--bind", "-o", "ro", scene.store, scene.store], check=True)
    outcome = Child.doing(job).outcome()
    subprocess.run(["umount", scene.store], check=True)
    assert "Read-only" in str(outcome.get("refused")), outcome
    scene.check(job)
    return "refused"


def changed_source(scene: Scene, job: Job, draw: random.Random, remote: bool) -> str | None:
    scene.reset()
    child = Child.doing(job)
    time.sleep(draw.uniform(0, scene.seconds["build"] / 2))
    with scene.source.open("r+b") as file:
        file.truncate(len(scene.old))
    outcome = child.outcome()
    scene.source.write_bytes(scene.new)
    assert "result" in outcome or "changed while it was read" in str(outcome.get("refused")), outcome
    scene.check(job)
    return "built one state of it" if "result" in outcome else "refused"


def ctrl_c(scene: Scene, job: Job, draw: random.Random, remote: bool) -> str | None:
    """The whole command, with its Prefect server. Half of the signals come once the build has begun."""
    scene.reset()
    call = [*GOLDLINE, "build", scene.recipe, "--store", scene.store]
    with subprocess.Popen(
        call, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, process_group=0
    ) as command:
        early, claims = draw.random() < 0.5, Path(scene.store, scene.example, ".claims")
        while not early and not any(claims.iterdir()) and command.poll() is None:
            time.sleep(0.02)
        time.sleep(draw.uniform(0.5, 6) if early else draw.uniform(0, scene.seconds["build"]))
        if command.poll() is None:
            os.killpg(command.pid, signal.SIGINT)
        said = command.communicate(timeout=60)[1]
    if command.returncode == 0:
        return None
    assert "Traceback" not in said, said
    scene.check(job)
    return "stopped"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--others", type=int, default=10, help="of each other fault")
    parser.add_argument("--bucket", help="a fifth of the kills then go to stores below this address")
    parser.add_argument("--seed", type=int, default=1)
    asked = parser.parse_args()
    if not os.environ.get("GOLDLINE_OWN_MOUNTS"):
        call = ["unshare", "--map-root-user", "--mount", sys.executable, "-u", "-m", "benchmarks.faults", *sys.argv[1:]]
        os.execvpe(call[0], call, os.environ | {"GOLDLINE_OWN_MOUNTS": "1", "OMP_NUM_THREADS": "1"})
    os.environ.setdefault("GOLDLINE_LEASE_SECONDS", "3")
    draw, failures = random.Random(asked.seed), 0
    for name in LIBRARIES:
        import_module(name)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = os.environ["XDG_STATE_HOME"] = folder
        scenes = [Scene(Path(folder), example, asked.bucket) for example in EXAMPLES]
        both = ("build", "train")
        for fault, names, count in (
            (killed, both, asked.kills),
            *((fault, both, asked.others) for fault in (full_disk, read_only)),
            *((fault, ["build"], asked.others) for fault in (changed_source, ctrl_c)),
        ):
            tally = Counter[str]()
            while tally.total() < count:  # A fault that came too late to matter does not count.
                name, scene = names[tally.total() % len(names)], draw.choice(scenes)
                remote = fault is killed and bool(asked.bucket) and tally.total() % 10 < 2
                try:
                    ending = fault(scene, getattr(scene, name), draw, remote)
                except AssertionError as error:
                    print(f"FAILED: {fault.__name__} {name} {scene.example}: {str(error)[-1200:]}", file=sys.stderr)
                    ending, failures = "FAILED", failures + 1
                tally.update([f"{name}{' in a bucket' * remote} {ending}"] if ending else [])
            print(f"{fault.__name__}: {dict(sorted(tally.items()))}")
    sys.exit(f"{failures} failed" if failures else 0)


if __name__ == "__main__":
    main()
