"""A run's lineage: the dataset versions that its weights were trained on, with the fingerprints of their train rows.

A lineage is stored in a run's folder when training starts, and in the final model's folder when it ends:

    lineage.json               the versions, oldest first, and anything that could not be found out
    lineage/VERSION.parquet    the fingerprints of one version's train rows

A run copies the fingerprints of the runs that it started from. So it doesn't need their versions, which `gc` may
remove, and which may be in another store.
"""

from __future__ import annotations

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from goldline.arrays import Hashes
from goldline.errors import InputError, MissingFileError
from goldline.files import atomic_write, sha256_of
from goldline.lineage import fingerprints
from goldline.locations.checked import CHECKSUMS_FILE, DamagedFileError, verified_path
from goldline.locations.disk import Disk
from goldline.locations.protocol import Location
from goldline.schemas.run import RunRecord, parse_run_file
from goldline.schemas.train import TrainSettings
from goldline.store.dataset import Dataset
from goldline.store.layout import DatasetFolder
from goldline.store.runs import ADAPTER_FOLDER, CHECKPOINTS_FOLDER, MODEL_FOLDER, Run, runs_in

LINEAGE_FILE = "lineage.json"
FINGERPRINTS_FOLDER = "lineage"

_FILE_SCHEMA = pa.schema([("fingerprint", pa.uint64())])
_RESUMED_FROM = re.compile(r"(?P<name>.+)@(?P<version>\w+) step (?P<step>\d+)")


@dataclass(frozen=True)
class TrainedVersion:
    """One version that a model was trained on, and where to find out what its train split held."""

    name: str
    version: str
    home: DatasetFolder | None
    """Where the version itself may be stored. It is read only if there is no intact file of fingerprints."""
    file: Location | None = None
    """The stored fingerprints of its train rows."""
    sha256: str | None = None

    def __str__(self) -> str:
        return f"{self.name}@{self.version}"

    def read_fingerprints(self) -> Iterator[Hashes]:
        """Yield the train rows' fingerprints in batches. Raises `InputError` if neither they nor the rows are there."""
        if path := self._find_intact_file():
            file = pq.ParquetFile(path)
            for index in range(file.num_row_groups):
                yield file.read_row_group(index).column(0).to_numpy()
            return
        if self.home is None or self.version not in self.home.versions():
            problem = "are missing or damaged" if self.file else "were not stored"
            raise MissingFileError(f"Its fingerprints {problem}, and the version is not in the run's store.")
        dataset = Dataset(self.home, self.home.manifest(self.version))
        for rows in fingerprints.read_content(dataset, dataset.manifest.find_files("rows", "train")):
            yield fingerprints.of_train_rows(rows, dataset.manifest.kind).values

    def save_fingerprints(self, folder: Location) -> TrainedVersion:
        """Store the fingerprints with a lineage in `folder`, and return this version with its new file."""
        file = _fingerprints_file(folder, self.version)
        with atomic_write(file.local) as temporary:
            if path := self._find_intact_file():
                shutil.copyfile(path, temporary)
            else:
                with pq.ParquetWriter(temporary, _FILE_SCHEMA, compression="none", use_dictionary=False) as writer:
                    for values in self.read_fingerprints():
                        writer.write_table(pa.table([values], schema=_FILE_SCHEMA))
        if file.remote:
            file.upload(file.local)
        return replace(self, file=file, sha256=sha256_of(file.local))

    def _find_intact_file(self) -> Path | None:
        if self.file and self.sha256:
            with suppress(DamagedFileError):
                return verified_path(self.file, self.sha256)
        return None


@dataclass(frozen=True)
class Lineage:
    """The versions that a model's weights were trained on, oldest first."""

    versions: tuple[TrainedVersion, ...] = ()
    gaps: tuple[str, ...] = ()
    """A sentence for each earlier training whose versions are not known."""

    @classmethod
    def of_version(cls, name: str, version: str, home: DatasetFolder) -> Lineage:
        return cls((TrainedVersion(name, version, home),))

    def __add__(self, later: Lineage) -> Lineage:
        """Join two lineages. A version that both have takes its later place, and keeps any fingerprints it has."""
        versions: dict[str, TrainedVersion] = {}
        for trained in (*self.versions, *later.versions):
            earlier = versions.pop(trained.version, trained)
            versions[trained.version] = trained if trained.file else replace(earlier, home=trained.home)
        return Lineage(tuple(versions.values()), tuple(dict.fromkeys(self.gaps + later.gaps)))

    @property
    def names(self) -> list[str]:
        """Each version as `NAME@VERSION`."""
        return list(map(str, self.versions))

    def without(self, version: str) -> Lineage:
        return replace(self, versions=tuple(trained for trained in self.versions if trained.version != version))

    def save(self, folder: Location, postponed_version: str | None = None) -> Lineage:
        """Store the lineage in a folder, and return it as it is stored. `postponed_version` gets no fingerprints yet.

        A version whose rows can't be read is listed without fingerprints, and every score then reports it.
        """
        versions = []
        for trained in self.versions:
            saved = replace(trained, file=None, sha256=None)
            if trained.version != postponed_version:
                with suppress(InputError):
                    saved = trained.save_fingerprints(folder)
            versions.append(saved)
        content = {
            "fingerprint_rules": fingerprints.RULES_VERSION,
            "versions": [{"name": saved.name, "version": saved.version, "sha256": saved.sha256} for saved in versions],
            "gaps": self.gaps,
        }
        (folder / LINEAGE_FILE).write(json.dumps(content, indent=1) + "\n")
        return replace(self, versions=tuple(versions))


def start_lineage(
    run: Run, dataset: Dataset, settings: TrainSettings, resumed_run: Run | None, parent: Run | None = None
) -> Lineage:
    """Return the lineage of a run that starts or resumes training, and store it with the run unless it has one.

    It continues from the checkpoint of `resumed_run`, and from the final model of `parent`. The fingerprints of its own
    version wait for the final model, because reading a large corpus would hold up the first step, and `gc` keeps a
    run's version.
    """
    # An attempt that was killed before it wrote its record may have had another parent.
    if run.started and (stored := _read_stored(run.location, dataset.home)):
        return stored
    lineage = _trace_start(settings, parent)
    if resumed_run:
        lineage += read_lineage(resumed_run)
    lineage += Lineage.of_version(dataset.name, dataset.version, dataset.home)
    return lineage.save(run.location, postponed_version=dataset.version)


def read_lineage(run: Run) -> Lineage:
    """Return a run's lineage. If it has none stored, as in an earlier release, trace it from the run's record."""
    home = DatasetFolder(run.location.parent.parent)
    stored = _read_stored(run.location / MODEL_FOLDER, home) or _read_stored(run.location, home)
    if stored:
        return stored
    record = run.record
    lineage = _trace_start(record.settings, run.parent) + _trace_resumed_run(run, record, home)
    return lineage + Lineage.of_version(record.dataset, record.dataset_version, home)


def _read_stored(folder: Location, home: DatasetFolder | None) -> Lineage | None:
    """Return the lineage that is stored in a folder, or None if it is missing or damaged.

    `home` is the folder of the dataset that was trained on last. Other datasets are looked for beside it.
    """
    content = (folder / LINEAGE_FILE).read()
    if content is None:
        return None
    with suppress(InputError), parse_run_file(content.text, LINEAGE_FILE) as data:
        # Fingerprints that were made by other rules would match nothing, and every row would pass as unseen.
        has_same_rules = data["fingerprint_rules"] == fingerprints.RULES_VERSION
        *_, last = data["versions"]
        versions = []
        for entry in data["versions"]:
            name, version, sha256 = entry["name"], entry["version"], entry["sha256"]
            if not re.fullmatch("[0-9a-f]+", version) or Path(name).name != name:
                raise ValueError(f"{name}@{version} is not a version")
            file = _fingerprints_file(folder, version) if sha256 and has_same_rules else None
            version_home = home if home is None or name == last["name"] else DatasetFolder(home.location.parent / name)
            versions.append(TrainedVersion(name, version, version_home, file, sha256))
        return Lineage(tuple(versions), tuple(map(str, data["gaps"])))
    return None


def _trace_start(settings: TrainSettings, parent: Run | None) -> Lineage:
    """Return the lineage of the weights that a run starts from."""
    if parent is None:
        return _trace_starting_model(settings)
    if parent.started:
        return read_lineage(parent)
    return Lineage(gaps=(f"The run {parent.name} was continued but is gone, so what it was trained on is not known.",))


def _trace_starting_model(settings: TrainSettings) -> Lineage:
    """Return the lineage of `train.base` and `train.model`, where they are files that a Goldline run wrote."""
    lineage = Lineage()
    for name in (settings.base, settings.model):
        if isinstance(name, str):
            lineage += _trace_model_files(Path(name).expanduser())
    return lineage


def _trace_model_files(path: Path) -> Lineage:
    if not path.exists():
        if not path.is_absolute():  # It is a Hub id.
            return Lineage()
        return Lineage(gaps=(f'The starting model "{path.name}" is gone, so what it was trained on is not known.',))
    folder = (path if path.is_dir() else path.parent).resolve()
    inside_run = folder.parent if folder.parent.name == CHECKPOINTS_FOLDER else folder
    if inside_run.name in (MODEL_FOLDER, ADAPTER_FOLDER, CHECKPOINTS_FOLDER):
        run = Run(Disk(inside_run.parent))
        if run.started:
            return read_lineage(run)
    if stored := _read_stored(Disk(folder), home=None):
        return stored
    if any((folder / name).is_file() for name in (CHECKSUMS_FILE, LINEAGE_FILE)):
        return Lineage(
            gaps=(
                f'The starting model "{folder.name}" was saved by Goldline, but it is outside its run and has no '
                f"readable {LINEAGE_FILE}, so what it was trained on is not known.",
            )
        )
    return Lineage()


def _trace_resumed_run(run: Run, record: RunRecord, home: DatasetFolder) -> Lineage:
    """Return the lineage of the run that this one resumed from, of which the record names only the version and step."""
    origin = _RESUMED_FROM.fullmatch(record.resumed_from or "")
    if origin is None:
        return Lineage()
    name, version, step = origin["name"], origin["version"], int(origin["step"])
    parent_home = home if name == record.dataset else DatasetFolder(home.location.parent / name)
    candidates = [
        read_lineage(other)
        for other in runs_in(parent_home)
        if other != run and _took_step(other.record, version, step)
    ]
    if candidates and all(
        (other.names, other.gaps) == (candidates[0].names, candidates[0].gaps) for other in candidates
    ):
        return candidates[0]
    problem = "is one of several with different histories" if candidates else "is not in this store"
    gap = f"The run on {name}@{version} that was resumed {problem}, so what it had started from is not known."
    return Lineage.of_version(name, version, parent_home) + Lineage(gaps=(gap,))


def _took_step(record: RunRecord, version: str, step: int) -> bool:
    """Return whether a run trained this step on this version."""
    origin = _RESUMED_FROM.fullmatch(record.resumed_from or "")
    inherited_steps = int(origin["step"]) if origin else 0
    return record.dataset_version == version and inherited_steps < step <= record.steps_done


def _fingerprints_file(folder: Location, version: str) -> Location:
    return folder / FINGERPRINTS_FOLDER / f"{version}.parquet"
