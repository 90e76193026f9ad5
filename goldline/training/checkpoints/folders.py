"""Find a run's last intact checkpoint, and delete the ones that are no longer needed."""

import hashlib
import math
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from goldline.errors import InputError
from goldline.files import temporary_path
from goldline.locations.bucket import map_in_threads
from goldline.locations.checked import CHECKSUMS_FILE, DamagedFileError, read_checksums, verified_path
from goldline.locations.protocol import Location
from goldline.progress import Progress
from goldline.schemas.run import RunRecord
from goldline.store.runs import CHECKPOINTS_FOLDER, Run
from goldline.training.distributed import Distributed

WEIGHTS = "weights"
OPTIMIZER = "optimizer"


def name_tensor_file(content: str, shard: int, shard_count: int) -> str:
    """Return the name of the file that holds one shard of the `WEIGHTS` or of the `OPTIMIZER`'s state."""
    return f"{content}.safetensors" if shard_count == 1 else f"{content}-{shard:05}.safetensors"


@dataclass(frozen=True)
class Checkpoint:
    """One checkpoint's folder, `RUN/checkpoints/step-N`."""

    location: Location

    @property
    def record(self) -> RunRecord:
        """The run's record at the time of this checkpoint."""
        return Run(self.location).record

    @property
    def run(self) -> Run:
        """The run that saved it."""
        return Run(self.location.parent.parent)

    @property
    def digest(self) -> str:
        """A hash of the checkpoint's whole content."""
        content = (self.location / CHECKSUMS_FILE).read()
        assert content, "the checkpoint has been verified"
        return hashlib.sha256(content.data).hexdigest()

    @cached_property
    def checksums(self) -> dict[str, str]:
        return read_checksums(self.location)

    @property
    def shard_count(self) -> int:
        """The number of ranks that wrote tensors. It is 1 unless the model was sharded."""
        return sum(name.startswith(WEIGHTS) for name in self.checksums)

    def fetch(self, name: str) -> Path:
        """Return the local path of one file of a verified checkpoint, downloading it if this machine lacks it."""
        file = self.location / name
        return file.local if not file.remote and file.local.is_file() else verified_path(file, self.checksums[name])


def find_latest(run: Run, distributed: Distributed, progress: Progress) -> Checkpoint | None:
    """Return the run's last checkpoint that matches its checksums. Every rank must call this."""
    for name in reversed(distributed.broadcast(lambda: _list_folders(run))):
        checkpoint = Checkpoint(run.location / CHECKPOINTS_FOLDER / name)
        try:
            _verify(checkpoint, distributed)
        except DamagedFileError as error:
            progress.warn(f"{checkpoint.location} is damaged or incomplete, so it is skipped. {error}")
        else:
            return checkpoint
    return None


def _verify(checkpoint: Checkpoint, distributed: Distributed) -> None:
    """Check every file against its checksum, downloading it if the run is in a bucket.

    Each shard goes to the rank that will read most of it. Ranks on a machine that can't see the folder are left out.
    """
    location = checkpoint.location
    checksums, shard_count = distributed.broadcast(lambda: (checkpoint.checksums, checkpoint.shard_count))
    can_see = distributed.all_gather([location.remote or (location.local / CHECKSUMS_FILE).is_file()])
    ranks = [rank for rank in range(distributed.size) if can_see[rank]]
    rank_by_file = {
        name_tensor_file(content, shard, shard_count): ranks[shard * len(ranks) // shard_count]
        for content in (WEIGHTS, OPTIMIZER)
        for shard in range(shard_count)
    }
    names = [name for name in checksums if rank_by_file.get(name, 0) == distributed.rank]
    distributed.run_on_all(lambda: map_in_threads(lambda name: verified_path(location / name, checksums[name]), names))


def prune(run: Run, newest: str, keep_count: int) -> None:
    """Delete every checkpoint except the last `keep_count` and the one with the lowest validation loss."""
    root = run.location / CHECKPOINTS_FOLDER
    keys = [entry.key for entry in root.list_files()]
    # A checkpoint with a later step than the newest is a damaged one that was skipped when the run resumed.
    complete = [name for name in _list_folders(run) if name <= newest and f"{name}/{CHECKSUMS_FILE}" in keys]
    best = min(complete, key=lambda name: _best_first_key(Checkpoint(root / name)))
    kept = {*complete[-keep_count:], best}
    for folder in run.checkpoints.glob("step-*"):
        if folder.name not in kept:
            # It is renamed first, so that a kill can't leave half a checkpoint under its real name.
            shutil.rmtree(folder.rename(temporary_path(folder)))
    root.remove(key for key in keys if key.partition("/")[0] not in kept)


def _best_first_key(checkpoint: Checkpoint) -> tuple[float, int]:
    """Return a sort key that puts the lowest validation loss first and, among equals, the latest step."""
    try:
        record = checkpoint.record
    except InputError:
        return math.inf, 0
    loss = math.inf if record.validation_loss is None else record.validation_loss
    return loss, -record.steps_done


def _list_folders(run: Run) -> list[str]:
    """Return the names of the run's checkpoint folders, earliest step first."""
    keys = [entry.key for entry in (run.location / CHECKPOINTS_FOLDER).list_files()]
    return sorted({key.partition("/")[0] for key in keys if key.startswith("step-")})
