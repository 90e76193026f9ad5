"""Check that every split still has rows, and explain why one doesn't. The stages that drop rows last call this."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import pyarrow.compute as pc

from goldline.engine import marks
from goldline.engine.shards import Shard
from goldline.errors import EmptySplitError
from goldline.progress import SILENT, Progress
from goldline.schemas.manifest import SPLITS, STREAM
from goldline.tasks.plan import Plan


def check_no_split_is_empty(shards: Sequence[Shard], plan: Plan, progress: Progress = SILENT) -> None:
    """Fail if a split that the recipe asks for has no kept row. Warn if it only has the default share."""
    kept = Counter[str]()
    dropped = defaultdict[str, Counter[str]](Counter)
    recipe = plan.recipe
    pinned_splits = set[str | None]()
    columns = ["split", "reason", "pinned"]
    for shard in shards:
        for entry in shard.read(columns).group_by(columns).aggregate([([], "count_all")]).to_pylist():
            pinned_splits.add(entry["pinned"])
            if entry["reason"]:
                dropped[entry["split"]][entry["reason"]] += entry["count_all"]
            else:
                kept[entry["split"]] += entry["count_all"]

    has_unpinned_source = any(source.split is None for source in recipe.sources)
    has_split_column = any(source.split_column for source in recipe.sources)
    for split in SPLITS:
        if kept[split] or plan.sample:  # A sample may well miss a small split.
            continue
        if has_split_column and not dropped[split] and (None not in pinned_splits or not recipe.share(split)):
            cause = _explain_unnamed_split(split)
        else:
            cause = _explain_empty_split(split, dropped[split], shards, plan)
        has_explicit_share = has_unpinned_source if split == "train" else bool(getattr(recipe.split, split))
        if split in pinned_splits or has_explicit_share:
            raise EmptySplitError(f"{plan.locations.line_of('split', split)}: the {split} split is empty. {cause}")
        if split != "train" and has_unpinned_source and getattr(recipe.split, split) is None:
            progress.warn(f"The {split} split is empty. {cause}")


def _explain_unnamed_split(split: str) -> str:
    cause = "No value in the `split_column` names it."
    if split == "train":
        return f"{cause} Map a value to it with `split_values`."
    return (
        f"{cause} To take it from the train rows, give the source `split_values: {{train: hash}}`, and give "
        f"`split.{split}` a share. To do without it, set that to 0."
    )


def _explain_empty_split(split: str, reasons: Counter[str], shards: Sequence[Shard], plan: Plan) -> str:
    if not reasons:
        change = "Lower the held-out shares" if split == "train" else f"Raise `split.{split}` or set it to 0"
        return f"No group falls into it. {change}, or change `split.seed` or `split.group`."
    if plan.kind.layout != STREAM and reasons.keys() & {"too-long", "lost-table"}:
        advice = "Raise `train.context`."
    else:
        advice = "Check the filters and the sources, or give the split more rows."
    explanation = f"All its rows were dropped: {marks.format_counts(reasons)}. {advice}"
    for shard in shards:
        rows = shard.read(["split", "detail"])
        details = rows["detail"].filter(pc.equal(rows["split"], split)).drop_null()
        if len(details):
            return f"{explanation}\nFor example: {details[0]}"
    return explanation
