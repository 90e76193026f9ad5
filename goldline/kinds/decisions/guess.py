"""Recognize a file of decisions, or a plain table with labels or votes, for `goldline init`."""

from goldline.errors import InputError
from goldline.kinds.guessing import Fit, Guess, Sample

_LABEL_COLUMN_NAMES = ("label", "labels", "category", "intent", "class", "target", "sentiment", "gold_label")
_VOTES_PATTERN = r'\{(\s*"[^"]+"\s*:\s*[\d.]+\s*,?)+\s*\}$'
# Longer texts with a category are more likely to be a pretraining corpus.
_MAX_STATE_CHARACTERS = 2000
_MAX_STATE_COLUMNS = 3
_MAX_LABEL_CHARACTERS = 60
_MAX_LABELS = 200


def guess_decisions(sample: Sample) -> Guess | None:
    """Propose how to read the sample as decisions, or return None if it doesn't look like any."""
    if all(map(sample.find_column, ("state", "questions", "gold"))):
        return Guess(Fit.STRONG)
    votes = _find_votes_column(sample)
    label = None if votes else sample.find_column(*_LABEL_COLUMN_NAMES)
    if label and set(sample.values[label]) == {"-1"}:
        raise InputError("its labels are all -1, as in a test set whose answers are hidden.")
    text_columns = sample.find_prose_columns(exclude=[votes, label])
    if not text_columns or sample.median_length(text_columns[0]) > _MAX_STATE_CHARACTERS:
        return None
    state_columns = [name for name in sample.values if name in text_columns[:_MAX_STATE_COLUMNS]]
    state = state_columns[0] if len(state_columns) == 1 else state_columns
    if votes:
        return Guess(Fit.STRONG, settings={"state": state, "votes": votes})

    fit = Fit.STRONG if label else Fit.BY_CONTENT
    other_columns = [name for name in sample.values if name not in text_columns and name != sample.find_column("id")]
    if not label and len(other_columns) == 1:
        label = other_columns[0]
    if not label or not _holds_labels(sample, label):
        return None
    if label in sample.values[label]:
        remark = f'"{label}" is both a column and one of its labels. If the file has no header line, add one.'
    else:
        remark = "This looks like texts with labels to learn. If it is a pretraining corpus, use --kind text."
    return Guess(fit, settings={"state": state, "label": label}, remark=remark)


def _find_votes_column(sample: Sample) -> str | None:
    """Return the first column of counts by label that has "vote" or "count" in its name."""
    columns = sample.matching(_VOTES_PATTERN)
    return next((name for name in columns if "vote" in name.lower() or "count" in name.lower()), None)


def _holds_labels(sample: Sample, column: str) -> bool:
    """Return whether a column's values are short, not JSON, and few enough to be labels."""
    if sample.median_length(column) > _MAX_LABEL_CHARACTERS or column in sample.matching(r"[\[{]"):
        return False
    values = sample.values[column]
    return 0 < len(set(values)) <= min(_MAX_LABELS, max(len(values) - 1, 2))
