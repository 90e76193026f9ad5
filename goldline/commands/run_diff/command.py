"""Compare two runs' settings, curves and scores. Only what the runs have stored is read, and no model is loaded."""

import re
from collections import defaultdict
from dataclasses import asdict, dataclass, replace
from typing import TypeAlias

from goldline.commands.run_diff.rows import ScoredRows, read_scored_rows
from goldline.errors import InputError
from goldline.locations.addresses import parse_location
from goldline.schemas.evaluations import AnyEvaluation, PreferenceEvaluation
from goldline.schemas.evaluations.paired import PairedTest, compare_tallies
from goldline.schemas.manifest import Json
from goldline.schemas.nested import flatten
from goldline.schemas.run import RunRecord
from goldline.store.layout import RUNS_FOLDER, DatasetFolder
from goldline.store.runs import MODEL_FOLDER, Run

Curve: TypeAlias = list[tuple[int, float]]
"""A metric's value at each step that has one."""

_UNPLOTTED_METRICS = ("tokens_per_second", "loader_seconds", "reward_seconds")
_RUN_NAME = re.compile(r"\w+-[0-9a-f]{12}")


@dataclass(frozen=True)
class RunDiff:
    """How two runs differ. The field names are the keys of `goldline diff --json`, and each pair is (before, after)."""

    before: str
    after: str
    settings: dict[str, tuple[Json, Json]]
    """The settings that differ. The dataset version and what the run started from count as settings."""
    curves: dict[str, tuple[Curve, Curve]]
    evaluations: tuple[AnyEvaluation | None, AnyEvaluation | None]
    """Each run's own scores, on its own rows."""
    counts: dict[str, int]
    """How many rows were scored for both runs (`shared`), and for one alone (`only_before`, `only_after`)."""
    scores: dict[str, PairedTest]
    """The final models' scores on the shared rows."""
    notes: list[str]
    """A sentence for each thing that could not be compared, or that makes the comparison less fair."""


def is_run_address(address: str) -> bool:
    """Return whether the address is that of a run's folder or its model, rather than of a dataset."""
    location = parse_location(address)
    if _RUN_NAME.fullmatch(address) and not DatasetFolder(location).is_dataset:
        return True  # Opening it as a run then says how a run is named.
    if Run(location).started or (location.name == MODEL_FOLDER and Run(location.parent).started):
        return True
    return location.parent.name == RUNS_FOLDER and DatasetFolder(location.parent.parent).is_dataset


def open_run_pair(first: str, second: str | None) -> tuple[Run, Run]:
    """Open the two runs. One run alone is compared with the run that it continued from."""
    if second is not None:
        return Run.open(first), Run.open(second)
    run = Run.open(first)
    if run.parent is None:
        raise InputError(f"{run} did not continue from another run. Name a second run to compare it with.")
    previous = run.parent
    if run.record.settings.sft_first and previous.started:
        previous = previous.parent or previous  # The parent is the run's own first stage, which is not scored.
    if not previous.started:
        raise InputError(f"{run} continued from {previous.name}, which is gone. Name a second run to compare it with.")
    return previous, run


def diff_runs(before: Run, after: Run) -> RunDiff:
    """Compare two runs. A row counts only if both were scored on it, so neither model has seen it in training."""
    old, new = _list_settings(before.record), _list_settings(after.record)
    settings = {key: (old.get(key), new.get(key)) for key in sorted(old | new) if old.get(key) != new.get(key)}
    old_curves, new_curves = _read_curves(before), _read_curves(after)
    curves = {name: (old_curves.get(name, []), new_curves.get(name, [])) for name in old_curves | new_curves}

    notes = [_explain_missing_scores(run) for run in dict.fromkeys((before, after)) if not run.evaluations()]
    old_name, new_name = _choose_evaluations(before, after)
    if old_name and new_name and old_name != new_name:
        notes.append(f"The runs were evaluated with different settings: {old_name} and {new_name}.")
    old_rows, new_rows = read_scored_rows(before, old_name), read_scored_rows(after, new_name)
    notes += dict.fromkeys(old_rows.notes + new_rows.notes)

    shared = [key for key in old_rows.scores if key in new_rows.scores]
    counts = {
        "shared": len(shared),
        "only_before": len(old_rows.scores) - len(shared),
        "only_after": len(new_rows.scores) - len(shared),
    }
    if old_rows.scores and new_rows.scores and not shared:
        notes.append("No row was scored for both runs. A row counts only if both hold it out, and neither has seen it.")
    scores = _compare_scores(old_rows, new_rows, shared, notes)
    evaluations = (old_rows.evaluation, new_rows.evaluation)
    if all(isinstance(evaluation, PreferenceEvaluation) for evaluation in evaluations) and "model_commit" in settings:
        notes.append("`accuracy` and `margin` are relative to each run's own starting model, and those differ.")
    return RunDiff(before.address, after.address, settings, curves, evaluations, counts, scores, notes)


def _list_settings(record: RunRecord) -> dict[str, Json]:
    settings = replace(record.settings, learning_rate=record.settings.peak_learning_rate)
    origin = {
        "dataset": f"{record.dataset}@{record.dataset_version}",
        "model_commit": record.model_commit,
        "continued_from": record.continued_from,
        "resumed_from": record.resumed_from,
    }
    return origin | flatten(asdict(settings), "train.")


def _read_curves(run: Run) -> dict[str, Curve]:
    curves: defaultdict[str, Curve] = defaultdict(list)
    for metrics in run.metrics():
        for name, value in metrics.to_scalars().items():
            if name not in _UNPLOTTED_METRICS:
                curves[name].append((metrics.step, value))
    return dict(curves)


def _explain_missing_scores(run: Run) -> str:
    if run.finished:
        return f"{run.name} has no scores. Run `goldline evaluate {run}`."
    return f"{run.name} has no scores, because it has no final model yet. Run `goldline train RECIPE` to finish it."


def _choose_evaluations(before: Run, after: Run) -> tuple[str | None, str | None]:
    """Name the newest evaluation that both runs have with the same settings, or else the newest of each."""
    old, new = list(before.evaluations_by_name()), list(after.evaluations_by_name())
    if shared := [name for name in new if name in old]:
        return shared[-1], shared[-1]
    return old[-1] if old else None, new[-1] if new else None


def _compare_scores(old: ScoredRows, new: ScoredRows, shared: list[bytes], notes: list[str]) -> dict[str, PairedTest]:
    """Test each score that both runs have, and add to `notes` why any other can't be compared."""
    tests = {}
    rows = [(old.scores[key], new.scores[key]) for key in shared]
    for name in dict.fromkeys(name for pair in rows for scores in pair for name in scores):
        pairs = [(first[name], second[name]) for first, second in rows if name in first and name in second]
        if not pairs:
            notes.append(f"`{name}` is not compared, because only one of the runs has that score for these rows.")
        elif any(first.weight != second.weight for first, second in pairs):
            notes.append(f"`{name}` is not compared, because the runs' datasets cut these rows into different tokens.")
        else:
            tests[name] = compare_tallies(pairs)
    return tests
