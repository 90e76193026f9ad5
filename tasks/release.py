"""Which version is the latest: the gates that a new one must pass, and `promote`."""

from collections.abc import Iterator

from goldline.errors import GateError
from goldline.progress import Progress
from goldline.schemas.manifest import DROPPED, SPLITS, Manifest
from goldline.schemas.recipe import Gates
from goldline.store.dataset import Dataset
from goldline.store.layout import Hold
from goldline.tasks.plan import Plan

FEW_ROWS = 20
"""A split with fewer is too small for its fall to mean anything."""
_SLACK = 1e-9


def release(dataset: Dataset, plan: Plan, progress: Progress) -> None:
    """Make a stored version the latest, unless it fails a gate or someone has rolled it back."""
    folder, hold = plan.folder, plan.folder.holds().get(dataset.version)
    accept = f"`goldline promote {dataset.address}` makes it the latest."
    if hold and hold.rolled_back and folder.latest_if_any() not in (None, dataset.version):
        progress.log(f"The sources still give {dataset.version}, which is held back. {hold.why} {accept}")
        return
    # Someone who builds by hand to see why the night's run failed must not publish its version by that.
    gates = plan.recipe.gates.unattended() if plan.scheduled or hold else plan.recipe.gates

    def check(latest: str | None) -> None:
        compared = latest and (gates.rows_fall or gates.dropped_rise)
        if failed := list(failures(gates, folder.manifest(latest) if compared else None, dataset.manifest)):
            folder.hold(dataset.version, Hold(rolled_back=False, why=" ".join(failed)))
            stays = f"so the latest is still {latest}" if latest else "and is not the latest"
            head = f"{plan.locations.line_of('gates')}: version {dataset.version} fails a gate, {stays}."
            raise GateError("\n".join([head, *failed, f"If that is as it should be, {accept}"]), dataset.address)

    folder.set_latest(dataset.version, check)
    if hold:
        folder.lift_hold(dataset.version)


def failures(gates: Gates, before: Manifest | None, after: Manifest) -> Iterator[str]:
    if gates.min_rows and after.rows["train"] < gates.min_rows:
        yield f"min_rows: train has {after.rows['train']:,} rows, and must have {gates.min_rows:,}."
    if gates.max_dropped is not None and _dropped(after) > gates.max_dropped:
        yield f"max_dropped: {_dropped(after):.1%} of the records are dropped; the most is {gates.max_dropped:.1%}."
    if before is None:
        return
    large = [[split] for split in SPLITS if before.rows[split] >= FEW_ROWS]
    for splits in (SPLITS, *large) if gates.rows_fall else ():
        was, now = (sum(manifest.rows[split] for split in splits) for manifest in (before, after))
        if was and 1 - now / was >= (gates.rows_fall or 1) - _SLACK:
            yield f"rows_fall: the {'kept' if splits is SPLITS else splits[0]} rows fell from {was:,} to {now:,}."
            break
    if gates.dropped_rise and _dropped(after) - _dropped(before) >= gates.dropped_rise - _SLACK:
        reason = max(after.reasons, key=lambda name: after.reasons[name] - before.reasons.get(name, 0))
        yield (
            f"dropped_rise: the share dropped rose from {_dropped(before):.1%} to {_dropped(after):.1%}. "
            f"`{reason}` went from {before.reasons.get(reason, 0):,} to {after.reasons[reason]:,}."
        )


def _dropped(manifest: Manifest) -> float:
    return manifest.rows[DROPPED] / manifest.rows["read"]
