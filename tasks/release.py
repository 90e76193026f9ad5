"""The release stage: make a published version the latest, unless it fails a gate.

A gate is a condition on a version's counts, such as that it has not lost half of its rows. A version that fails one
is held: it stays in the store, but readers of the latest version don't get it.
"""

from collections.abc import Iterator

import pyarrow.compute as pc

from goldline.errors import GateError
from goldline.lineage.crossing import find_crossed_rows
from goldline.locations.checked import DamagedFileError
from goldline.progress import Progress
from goldline.schemas.manifest import DROPPED, SPLITS, Manifest
from goldline.schemas.reasons import LIMIT
from goldline.schemas.recipe import Gates
from goldline.schemas.train import HELD_OUT
from goldline.store import locks
from goldline.store.dataset import Dataset
from goldline.store.layout import Hold
from goldline.tasks.plan import Plan
from goldline.tasks.publish.freshness import find_unchanged_version

MIN_ROWS_TO_COMPARE = 20
"""A split with fewer rows is too small for a fall in their number to mean anything."""
_ROUNDING_TOLERANCE = 1e-9


def release(dataset: Dataset, plan: Plan, progress: Progress) -> None:
    """Make a version the latest. Raise `GateError` if it fails a gate, and leave it held if it was rolled back."""
    folder = plan.folder
    hold = folder.holds().get(dataset.version)
    how_to_accept = f"`goldline promote {dataset.address}` makes it the latest."
    if hold and hold.rolled_back and folder.latest_if_any() not in (None, dataset.version):
        progress.log(f"The sources still give {dataset.version}, which is held back. {hold.why} {how_to_accept}")
        return
    # A held version meets the scheduled gates again. Otherwise, building by hand to see why last night's run failed
    # would release that run's version.
    gates = plan.recipe.gates.with_scheduled_defaults() if plan.scheduled or hold else plan.recipe.gates

    def check_gates(latest: str | None) -> None:
        needs_previous = latest and (gates.rows_fall or gates.dropped_rise or gates.crossed is not None)
        previous = folder.manifest(latest) if needs_previous else None
        failures = list(find_gate_failures(gates, previous, dataset.manifest))
        if previous and gates.crossed is not None:
            failures += _check_crossed(gates.crossed, Dataset(folder, previous), dataset)
        if failures:
            folder.hold(dataset.version, Hold(rolled_back=False, why=" ".join(failures)))
            outcome = f"so the latest is still {latest}" if latest else "and is not the latest"
            headline = f"{plan.locations.line_of('gates')}: version {dataset.version} fails a gate, {outcome}."
            raise GateError("\n".join([headline, *failures, f"If that is expected, {how_to_accept}"]), dataset.address)

    # If another build changes the latest version meanwhile, the gates are checked again against that one.
    folder.set_latest(dataset.version, check_gates)
    if hold:
        folder.lift_hold(dataset.version)


def release_if_unchanged(plan: Plan, progress: Progress) -> Dataset | None:
    """Return the stored version that a build would give, or None if a build is needed.

    If that version is held, it is checked against the gates as they are now, and released if it passes.
    """
    dataset = find_unchanged_version(plan, progress)
    if dataset and dataset.version != plan.folder.latest_if_any():
        with locks.write_lock(plan.folder, progress):
            # It is opened again under the lock, in case `gc` has just removed it.
            release(Dataset.open(dataset.address), plan, progress)
    return dataset


def find_gate_failures(gates: Gates, previous: Manifest | None, new: Manifest) -> Iterator[str]:
    """Yield a sentence for each gate on the manifests' counts that the new version fails."""
    new_dropped = _dropped_share(new)
    if gates.min_rows and new.rows["train"] < gates.min_rows:
        yield f"min_rows: train has {new.rows['train']:,} rows, and must have {gates.min_rows:,}."
    if gates.max_dropped is not None and new_dropped > gates.max_dropped:
        yield f"max_dropped: {new_dropped:.1%} of the records are dropped; the limit is {gates.max_dropped:.1%}."
    if previous is None:
        return
    if gates.rows_fall and (failure := _check_rows_fall(gates.rows_fall, previous, new)):
        yield failure
    if gates.dropped_rise and new_dropped - _dropped_share(previous) >= gates.dropped_rise - _ROUNDING_TOLERANCE:
        reason = max(
            sorted(new.reasons.keys() - {LIMIT}), key=lambda name: new.reasons[name] - previous.reasons.get(name, 0)
        )
        yield (
            f"dropped_rise: the share dropped rose from {_dropped_share(previous):.1%} to {new_dropped:.1%}. "
            f"`{reason}` went from {previous.reasons.get(reason, 0):,} to {new.reasons[reason]:,}."
        )


def _check_rows_fall(max_fall: float, previous: Manifest, new: Manifest) -> str | None:
    """Describe the first fall that is too large, among all kept rows and then in each split that is large enough."""
    compared = {"kept": SPLITS} | {split: (split,) for split in SPLITS if previous.rows[split] >= MIN_ROWS_TO_COMPARE}
    for name, splits in compared.items():
        before = sum(previous.rows[split] for split in splits)
        after = sum(new.rows[split] for split in splits)
        if before and 1 - after / before >= max_fall - _ROUNDING_TOLERANCE:
            return f"rows_fall: the {name} rows fell from {before:,} to {after:,}."
    return None


def _check_crossed(max_share: float, previous: Dataset, new: Dataset) -> list[str]:
    """Describe each direction in which too many rows crossed, as a share of the held-out rows, and say what to do.

    A new held-out row that displaces its train copy doesn't count. That is the build removing a leak, as it should.
    """
    try:
        crossed = find_crossed_rows(previous, new)
    except DamagedFileError as error:
        return [f"crossed: the rows of the two versions can't be compared. {error}"]
    crossed = crossed.filter(pc.invert(crossed["displaced"]))
    now_in_train = len(crossed.filter(pc.equal(crossed["after"], "train")))
    directions = [
        (now_in_train, previous, "{count:,} train rows are among the {of:,} that the latest version holds out"),
        (len(crossed) - now_in_train, new, "{count:,} of the {of:,} held-out rows were in train in the latest version"),
    ]
    failures = []
    for count, dataset, description in directions:
        held_out = sum(dataset.manifest.rows[split] for split in HELD_OUT)
        if count > max_share * held_out + _ROUNDING_TOLERANCE:
            failures.append(f"crossed: {description.format(count=count, of=held_out)}; the limit is {max_share:.1%}.")
    if failures:
        failures.append(
            f"Scores on the two versions can't be compared. `goldline diff {new.address}` lists the rows. Rows cross "
            "when their ids, `split.seed` or a pinned source change. To keep the splits, undo that change."
        )
    return failures


def _dropped_share(manifest: Manifest) -> float:
    """Return the share of records that are dropped, without those beyond a `limit`, which grow with their source."""
    beyond_limits = manifest.reasons.get(LIMIT, 0)
    return (manifest.rows[DROPPED] - beyond_limits) / (manifest.rows["read"] - beyond_limits)
