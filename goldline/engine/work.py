"""Work units, and the files that they produce.

A stage divides its work into units, usually one for each shard. A unit writes its results as files, which the cache
stores under a hash of the unit's inputs. An executor then runs only the units whose files are not there yet.
"""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol, TypeAlias

SUMMARY_FILE = "summary.json"
PROVISIONAL_FILE = "provisional"
"""A unit writes this empty file if another try may give other outputs. They then serve only the current build."""


class CachedFile(Protocol):
    """A file that Goldline wrote and never changes. It may be on this machine or in a bucket."""

    @property
    def path(self) -> Path:
        """The file's path on this machine. Reading this property downloads a file that is in a bucket."""

    @property
    def digest(self) -> str:
        """A hash of the file's content. For an attachment, it is the SHA-256."""

    @property
    def columns(self) -> Sequence[str]:
        """The names of the columns of a shard's part, which are known without downloading it."""

    def for_columns(self, names: Collection[str]) -> CachedFile:
        """Return the smallest stored file that has this table's share of the named columns."""


Outputs: TypeAlias = dict[str, CachedFile]
"""The files that one work unit wrote, by file name."""


class WorkUnit(ABC):
    """One cacheable job of a stage, such as tokenizing one shard.

    Subclasses are frozen dataclasses whose fields are the job's inputs, so a unit can be sent to another process.
    """

    @property
    @abstractmethod
    def name(self) -> str:
        """What sort of job this is. It names the folder of the cache in which the outputs are stored."""

    @property
    @abstractmethod
    def label(self) -> str:
        """A few words that tell this unit from the others of its stage, for the Prefect UI."""

    @property
    def title(self) -> str:
        """What the progress bar calls this sort of job."""
        return self.name.replace("-", " ")

    @property
    def work_share(self) -> float:
        """How much work this is, as a share of the work on a full shard."""
        return 1.0

    writes_shard_columns: ClassVar[bool] = False
    """Whether the unit's Arrow files become parts of shards. The S3 cache then stores the small columns separately."""

    @abstractmethod
    def cache_key(self) -> object:
        """Return everything that the outputs depend on, as a JSON value. The cache adds the version of the code."""

    @abstractmethod
    def run(self, folder: Path) -> None:
        """Do the work, and write the output files into an empty folder."""

    def for_remote_worker(self, upload: Callable[[Path], CachedFile]) -> WorkUnit:
        """Return a unit that a worker on another machine can run, after uploading any local files that it reads."""
        return self


def write_summary(folder: Path, summary: object) -> None:
    """Save a small JSON result, such as counts, among a unit's outputs."""
    (folder / SUMMARY_FILE).write_text(json.dumps(summary))


def read_summary(outputs: Outputs) -> Any:
    """Return the JSON result that a unit saved with `write_summary`."""
    return json.loads(outputs[SUMMARY_FILE].path.read_bytes())
