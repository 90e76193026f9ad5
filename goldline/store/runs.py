"""A training run's folder, `STORE/NAME/runs/RUN/`, read without torch.

RUN is the objective and a hash of the dataset version and of the settings that change the result. So
running again finds the same folder and resumes, and other data or settings are another run.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from goldline.config.user_code import hash_reference
from goldline.errors import InputError, MissingFileError
from goldline.locations.addresses import parse_location
from goldline.locations.checked import CHECKSUMS_FILE, DamagedFileError, verified_folder
from goldline.locations.disk import Disk
from goldline.locations.protocol import Location
from goldline.schemas.evaluations import AnyEvaluation, evaluation_from_json
from goldline.schemas.manifest import STREAM, fingerprint
from goldline.schemas.run import RunRecord, StepMetrics
from goldline.schemas.train import EvaluateSettings, TrainSettings
from goldline.store.dataset import Dataset
from goldline.store.layout import RUNS, DatasetFolder, parse_address
from goldline.store.model_files import local_model_path, model_hash

RECORD, METRICS, EPISODES, EVALUATION = "run.json", "metrics.jsonl", "episodes.jsonl", "evaluation.json"
CHECKPOINTS, MODEL, EVALUATIONS, TENSORBOARD, LOCK_FILE = (
    "checkpoints",
    "model",
    "evaluations",
    "tensorboard",
    ".lock/training",
)


@dataclass(frozen=True)
class Run:
    """Only the place is held: each property reads what the folder holds now."""

    location: Location

    def __str__(self) -> str:
        return str(self.location)

    @classmethod
    def of(cls, dataset: Dataset, settings: TrainSettings, origin: str | None = None) -> Run:
        """The run of these settings on this version, begun or not.

        `origin` is the hash of another run's checkpoint that it goes on from.
        """
        settings = settings.for_data(dataset.manifest.kind, dataset.manifest.layout)
        if settings.sdpo and (function := settings.sdpo.hint_function):
            settings = replace(settings, sdpo=replace(settings.sdpo, hint_function=hash_reference(function)))
        identity = settings.result_settings() | {"dataset": dataset.version, "origin": origin}
        identity["context"] = settings.context_on(dataset.manifest)
        for key, name in (("model", settings.model), ("base", settings.base)):
            if isinstance(name, str) and (path := local_model_path(name)):
                identity[key] = model_hash(path)
        return cls(dataset.home.location / RUNS / f"{settings.objective}-{fingerprint(identity)[:12]}")

    @classmethod
    def open(cls, address: str | Path) -> Run:
        """Open a run's folder, its `model` folder, or a dataset's newest run."""
        named = parse_location(address)
        named = named if named.remote else Disk(named.local.resolve())
        for folder in (named, named.parent) if named.name == MODEL else (named,):
            if cls(folder).started:
                return cls(folder)
        store, version = parse_address(address)
        if not store.versions():
            raise MissingFileError(
                f"{address}: there is no run here. Name one as STORE/NAME/runs/RUN, or a dataset's newest "
                "as STORE/NAME."
            )
        runs = runs_of(Dataset.open(address)) if version else runs_in(store)
        if not runs:
            raise InputError(f"{address}: the dataset has no run yet. `goldline train RECIPE` makes one.")
        return runs[-1]

    @property
    def name(self) -> str:
        return self.location.name

    @property
    def path(self) -> Path:
        """Its folder; or for a run in a bucket, this machine's copy of what it has used."""
        return self.location.local

    @property
    def metrics_path(self) -> Path:
        return self.path / METRICS

    @property
    def episodes_path(self) -> Path:
        return self.path / EPISODES

    @property
    def checkpoints(self) -> Path:
        return self.path / CHECKPOINTS

    @property
    def model(self) -> Path:
        """The final model's folder. From a bucket it is fetched."""
        try:
            return verified_folder(self.location / MODEL) if self.location.remote else self.path / MODEL
        except DamagedFileError as damage:
            raise DamagedFileError(
                f"{damage} Remove {self.location / MODEL}, and train again from the last checkpoint."
            ) from None

    @property
    def started(self) -> bool:
        return (self.location / RECORD).read() is not None

    @property
    def finished(self) -> bool:
        return self.started and self.record.finished and bool((self.location / MODEL).entries())

    @property
    def in_training(self) -> bool:
        return bool((self.location / LOCK_FILE).parent.held_locks())

    @property
    def record(self) -> RunRecord:
        return RunRecord.from_json(_text(self.location / RECORD), str(self.location / RECORD))

    def save_record(self, record: RunRecord) -> None:
        (self.location / RECORD).write(record.to_json())

    def dataset(self) -> Dataset:
        """The very version that the run saw, found from the run's own place, so that copies work."""
        record, folder = self.record, DatasetFolder(self.location.parent.parent)
        if record.dataset_version not in folder.versions():
            raise MissingFileError(
                f"{self}: the run's dataset, {record.dataset}@{record.dataset_version}, is not in "
                f"{folder}. Keep the run in the `runs` folder of a copy of that dataset."
            )
        return Dataset(folder, folder.manifest(record.dataset_version))

    def metrics(self) -> list[StepMetrics]:
        """One for each step so far."""
        # What follows the last line break is being written, or was when the run was killed.
        *lines, _ = _text(self.location / METRICS).split("\n")
        return [StepMetrics.from_json(line, f"{self.location / METRICS}:{n}") for n, line in enumerate(lines, 1)]

    def evaluation_folder(self, settings: EvaluateSettings) -> Location:
        """Where that evaluation's scores, answers and prediction files lie, once it is done."""
        dataset = self.dataset()
        split = settings.split_among(dataset.manifest.rows)
        if split is None:
            wanted = settings.split or "test or validation"
            raise InputError(
                f"{dataset.address}: there are no {wanted} rows to score. In the recipe, give the split a "
                "share under `split`, or pin a source to it."
            )
        lengths = f"{settings.prompts}-{settings.prompt_tokens}-{settings.continuation_tokens}"
        written = lengths if dataset.manifest.layout == STREAM else settings.max_new_tokens
        return self.location / EVALUATIONS / f"{split}-{settings.limit or 'all'}-{written}"

    def evaluation(self, settings: EvaluateSettings) -> AnyEvaluation | None:
        """The stored result of that evaluation, if it has been done."""
        folder = self.evaluation_folder(settings)
        return _evaluation(folder) if (folder / CHECKSUMS_FILE).read() else None

    def evaluations(self) -> list[AnyEvaluation]:
        """Oldest first."""
        return list(map(_evaluation, _having(CHECKSUMS_FILE, self.location / EVALUATIONS)))


def runs_of(dataset: Dataset) -> list[Run]:
    """The runs that saw this version, the one that trained last at the end."""
    return [run for run in runs_in(dataset.home) if run.record.dataset_version == dataset.version]


def runs_in(folder: DatasetFolder) -> list[Run]:
    return list(map(Run, _having(RECORD, folder.location / RUNS)))


def _having(name: str, above: Location) -> list[Location]:
    """The folders that hold a file of this name, by its age."""
    entries = sorted(above.entries(), key=lambda entry: entry.modified)
    parts = (entry.key.split("/") for entry in entries)
    return [above / folder for folder, *rest in parts if rest == [name] and not folder.startswith(".")]


def _evaluation(folder: Location) -> AnyEvaluation:
    return evaluation_from_json(_text(folder / EVALUATION), str(folder / EVALUATION))


def _text(file: Location) -> str:
    return stored.text if (stored := file.read()) else ""
