"""What an experiment tracker is told about a run, and the methods through which it is told."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Literal, Protocol, Self, TypeAlias

from goldline.schemas.manifest import Json, fingerprint
from goldline.schemas.nested import flatten
from goldline.schemas.run import StepMetrics
from goldline.store.runs import Run

Ending: TypeAlias = Literal["finished", "killed", "failed"]


@dataclass(frozen=True)
class TrackedRun:
    """A run as a tracker knows it."""

    id: str
    """It is the same when the run resumes, on any machine, and differs if the run is removed and trained anew."""
    name: str
    dataset: str
    steps: int
    parameters: dict[str, Json]
    """The settings that are set, the dataset's version and the lineage."""

    @classmethod
    def of(cls, run: Run) -> Self:
        record = run.record
        settings = replace(record.settings, learning_rate=record.settings.peak_learning_rate)
        origin = ("dataset_version", "lineage", "model_commit", "continued_from", "resumed_from")
        parameters = flatten(asdict(settings), "train.") | {key: getattr(record, key) for key in origin}
        return cls(
            id=f"{run.name}-{fingerprint(record.started_at)[:8]}",
            name=run.name,
            dataset=record.dataset,
            steps=settings.steps,
            parameters={key: value for key, value in parameters.items() if value is not None},
        )


class Tracker(Protocol):
    """One tracker's client. After the constructor, its methods run in a background thread and may raise or block."""

    def __init__(self, run: TrackedRun) -> None: ...

    @staticmethod
    def check_setup() -> None:
        """Raise `InputError` if the user's configuration of the tracker can't work."""

    def connect(self, steps_done: int) -> int:
        """Create or reopen the tracked run, and return the last step that it has, or 0."""

    def log_steps(self, steps: Sequence[StepMetrics]) -> None: ...

    def finish(self, ending: Ending, scores: Mapping[str, float]) -> None: ...
