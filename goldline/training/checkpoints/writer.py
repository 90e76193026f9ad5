"""Save checkpoints atomically, and upload them while training goes on.

Each rank writes its files to a hidden local folder. On disk, the main process then adds the checksums and renames the
folder. For a bucket, a thread of each rank uploads that rank's files, and the checksums go up once all have arrived.
"""

import contextvars
import json
import shutil
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Self

import torch

from goldline.errors import TransientError
from goldline.files import fsync, full_disk_as_os_error, sha256_of, write_text
from goldline.locations.bucket import map_in_threads
from goldline.locations.checked import CHECKSUMS_FILE
from goldline.locations.protocol import RenewLock
from goldline.progress import Progress
from goldline.schemas.run import RunRecord
from goldline.store.runs import CHECKPOINTS_FOLDER, RECORD_FILE, Run
from goldline.training.checkpoints.folders import prune
from goldline.training.checkpoints.tensors import write_tensors
from goldline.training.distributed import Distributed
from goldline.training.logs import upload_logs


class CheckpointWriter:
    """Saves one run's checkpoints, in a `with` block that ends once the last is stored. Every rank must use it."""

    def __init__(self, run: Run, distributed: Distributed, progress: Progress, renew_lock: RenewLock) -> None:
        self._run = run
        # A process group serves one thread at a time, and training goes on using its own during an upload.
        self._distributed = distributed.with_new_value_group() if run.location.remote else distributed
        self._progress = progress
        self._renew_lock = renew_lock
        self._uploader = ThreadPoolExecutor(1)
        self._upload: Future[bool] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        self._uploader.shutdown()
        if error_type is None:
            self.wait()

    def save(self, record: RunRecord, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
        """Write a checkpoint for step `record.steps_done`, and delete the ones that are no longer needed.

        For a bucket, this returns when the files are on the local disk, after waiting for the previous upload.
        """
        if self._upload and not self._upload.done():
            self._progress.log(
                "Waiting for the previous checkpoint's upload. Raise `train.checkpoint_every` to avoid this."
            )
        self.wait()

        name = f"step-{record.steps_done:08}"
        draft = self._run.checkpoints / f".{name}.draft"
        paths: list[Path] = []

        def write_own_files() -> None:
            with full_disk_as_os_error(self._run.checkpoints / name):
                paths.extend(write_tensors(draft, model, optimizer, self._distributed))
            if self._distributed.is_main:
                paths.append(draft / RECORD_FILE)
                paths[-1].write_text(record.to_json())

        try:
            self._distributed.run_on_all(write_own_files)
        except OSError:
            shutil.rmtree(draft, ignore_errors=True)
            raise
        if self._run.location.remote:
            # The context holds the logger that Prefect gives a task.
            context = contextvars.copy_context()
            self._upload = self._uploader.submit(context.run, self._try_upload, name, draft, paths, record)
        else:
            self._store(name, draft, paths, record)

    def wait(self) -> bool:
        """Wait for the last checkpoint's upload, and return whether that checkpoint is stored.

        An outage has been reported as a warning. Any other failure, such as missing permission, is raised here.
        """
        return self._upload is None or self._upload.result()

    def _try_upload(self, name: str, draft: Path, paths: list[Path], record: RunRecord) -> bool:
        try:
            self._store(name, draft, paths, record)
        except TransientError as error:
            self._progress.warn(
                f"The checkpoint of step {record.steps_done:,} could not be uploaded, so the run can't resume from "
                f"it. The earlier checkpoints are unchanged. {error}"
            )
            return False
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        return True

    def _store(self, name: str, draft: Path, paths: list[Path], record: RunRecord) -> None:
        """Make every rank's files durable, and only then mark the checkpoint as complete."""
        self._distributed.broadcast(self._renew_lock)
        checksums_by_rank = self._distributed.run_on_all(lambda: self._store_own_files(name, paths))
        checksums = dict(sorted(item for rank_checksums in checksums_by_rank for item in rank_checksums.items()))
        self._distributed.broadcast(lambda: self._commit(name, draft, checksums, record))

    def _store_own_files(self, name: str, paths: list[Path]) -> dict[str, str]:
        """Upload this rank's files, or flush them to disk, and return their checksums."""
        folder = self._run.location / CHECKPOINTS_FOLDER / name
        map_in_threads(lambda path: (folder / path.name).upload(path) if folder.remote else fsync(path), paths)
        return {path.name: sha256_of(path) for path in paths}

    def _commit(self, name: str, draft: Path, checksums: dict[str, str], record: RunRecord) -> None:
        folder = self._run.location / CHECKPOINTS_FOLDER / name
        self._renew_lock()
        upload_logs(self._run)
        if folder.remote:
            (folder / CHECKSUMS_FILE).write(json.dumps(checksums))
        else:
            write_text(draft / CHECKSUMS_FILE, json.dumps(checksums))
            shutil.rmtree(folder.local, ignore_errors=True)
            draft.rename(folder.local)
            fsync(folder.local.parent)
        prune(self._run, name, record.settings.keep_checkpoints)
        self._run.save_record(record)
