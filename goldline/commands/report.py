"""Choose the training run that `goldline report` shows. The page itself is written by `goldline.report`."""

from goldline.errors import InputError
from goldline.store.dataset import Dataset
from goldline.store.runs import Run, runs_in, runs_of


def choose_run(dataset: Dataset, name: str | None) -> Run | None:
    """Return the run with this name or address. Without a name, return the version's newest run, if it has any."""
    if not name:
        runs = runs_of(dataset)
        return runs[-1] if runs else None
    run = next((run for run in runs_in(dataset.home) if run.name == name), None) or Run.open(name)
    if run.record.dataset_version != dataset.version:
        raise InputError(
            f"{name} was trained on another version. Name the dataset as {dataset.home}@{run.record.dataset_version}."
        )
    return run
