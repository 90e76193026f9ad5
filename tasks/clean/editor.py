"""`ShardEditor`, through which a cleaning step drops and changes rows, so that the ledger and the report see it all."""

import heapq
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from os.path import commonprefix
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import Indices, booleans, contiguous
from goldline.cleaning.masking import MASKS, mask_text
from goldline.cleaning.segments import Measures
from goldline.engine import marks, user_columns
from goldline.kinds.protocol import Kind
from goldline.schemas.cleaning_summary import EXAMPLES_PER_RULE, Distribution, Example, RuleSummary, StepSummary
from goldline.tasks.validate.rows import add_hashes

STAGE = "clean"
EXCERPT_CHARACTERS = 300
_BINS_PER_SIDE = 10

Details: TypeAlias = Mapping[int, str]
"""What the ledger says about some rows, by their indices in the shard."""


@dataclass(frozen=True)
class RuleLabel:
    """How the report refers to one rule of a step."""

    key: str
    description: str


class ShardEditor:
    """The rows of one shard during one step, and a summary of what the step has done to them."""

    def __init__(
        self,
        rows: pa.Table,
        column_types: user_columns.ColumnTypes,
        copies: Mapping[str, str],
        kind: Kind,
        step_name: str,
    ) -> None:
        self.rows = self._original = rows
        self.column_types = dict(column_types)
        self.copies = copies
        """For a field such as a chat's `prompt`, the user's column that repeats it. The two change together."""
        self.kind = kind
        self.kept: Indices = np.flatnonzero(marks.is_kept(rows).to_numpy())
        """The indices of the rows that reach the step."""
        self.summary = StepSummary(step_name, rows=len(self.kept))
        self.shows_originals = True
        """Whether examples may quote a row as it was before the step."""
        self._is_changed = np.zeros(len(rows), bool)
        self._changed_columns: list[str] = []

    def drop(self, rule: RuleLabel, reason: str, details: Details) -> None:
        """Drop some rows. They must not have been dropped before."""
        self.rows = marks.drop(self.rows, STAGE, reason, marks.sparse_details(len(self.rows), details))
        self.summary.dropped += len(details)
        examples = self._choose_examples(details, self._quote_row)
        self.summary.add_rule(rule.key, RuleSummary(rule.description, dropped=len(details), examples=examples))

    def set_cells(self, column: str, indices: Indices, values: pa.Array) -> None:
        """Give some rows new values in a column, which is added if the shard lacks it. The indices must be sorted."""
        if not len(indices):
            return
        is_set = np.zeros(len(self.rows), bool)
        is_set[indices] = True
        texts = contiguous(values.cast(pa.string()))
        for name in [column, self.find_stored_name(self.copies[column])] if column in self.copies else [column]:
            cells = pc.replace_with_mask(self.get_column(name), booleans(is_set), texts)
            self.rows = marks.with_columns(self.rows, **{name: cells})
        self._is_changed |= is_set
        self._changed_columns.append(column)

    def get_column(self, name: str) -> pa.Array:
        """Return a column of text, which is all null if the shard lacks it."""
        return _get_column(self.rows, name)

    def find_stored_name(self, own_column: str) -> str:
        """Return the shard's name for one of the user's own columns, which may be a new one."""
        stored_name = user_columns.PREFIX + own_column
        return next((name for name in self.rows.column_names if name.lower() == stored_name.lower()), stored_name)

    def note(self, name: str, details: Details) -> None:
        """Add a note to the ledger lines of some kept rows. A row that has it from an earlier step counts once."""
        notes = self.rows["notes"]
        has_note = pc.match_substring(pc.binary_join_element_wise("", notes, "", " "), f" {name} ").fill_null(False)
        noted = marks.note(self.rows, STAGE, name, marks.sparse_details(len(self.rows), details))
        self.rows = marks.with_columns(noted, notes=pc.if_else(has_note, notes, noted["notes"]))

    def count_changes(
        self, rule: RuleLabel, details: Details, removed_text: Callable[[int], str] | None = None
    ) -> None:
        """Count the rows that a rule has changed. Examples show what `removed_text` gives, or else the first change."""
        quote = self._quote_change if removed_text is None else lambda index: (_excerpt(removed_text(index)), "")
        examples = self._choose_examples(details, quote)
        self.summary.add_rule(rule.key, RuleSummary(rule.description, changed=len(details), examples=examples))

    def count_measures(self, rule: RuleLabel, values: Measures, threshold: float, is_minimum: bool) -> None:
        """Add the measures of some rows to a rule's histogram. A row on the threshold passes the rule."""
        if isinstance(threshold, int):
            width = float(max(threshold // _BINS_PER_SIDE, 1))
        else:
            width = (min(threshold, 1 - threshold) if 0 < threshold < 1 else threshold or 1) / _BINS_PER_SIDE
        distances = (values - threshold) / width
        bins = np.floor(distances) if is_minimum else np.ceil(distances) - 1
        bins = bins.clip(-_BINS_PER_SIDE, _BINS_PER_SIDE - 1).astype(np.int64) + _BINS_PER_SIDE
        distribution = Distribution(
            threshold, is_minimum, width, np.bincount(bins, minlength=2 * _BINS_PER_SIDE).tolist()
        )
        self.summary.add_rule(rule.key, RuleSummary(rule.description, distribution=distribution))

    def finish(self) -> pa.Table:
        """Return the rows, with new content hashes for those that changed. Their ids stay as they were."""
        self.summary.changed = int(np.sum(self._is_changed & marks.is_kept(self.rows).to_numpy()))
        if not self._is_changed.any():
            return self.rows
        is_changed = booleans(self._is_changed)
        hashed = add_hashes(self.rows.filter(is_changed), self.kind)
        columns = {
            name: pc.replace_with_mask(contiguous(self.rows[name]), is_changed, contiguous(hashed[name]))
            for name in ("content", "tiebreak", "size")
        }
        return marks.with_columns(self.rows, **columns)

    def _choose_examples(self, details: Details, quote: Callable[[int], tuple[str, str]]) -> list[Example]:
        if not details:
            return []
        rows = self._original.select(["content", "source", "row_id"]).take(list(details))
        candidates = zip(*(column.to_pylist() for column in rows.columns), details, strict=True)
        examples = []
        for content, source, row_id, index in heapq.nsmallest(EXAMPLES_PER_RULE, candidates):
            before, after = quote(index)
            detail = mask_text(details[index], list(MASKS), Counter())
            examples.append(Example(content, source, row_id, detail, before * self.shows_originals, after))
        return examples

    def _quote_row(self, index: int) -> tuple[str, str]:
        names = [field.name for field in self.kind.fields if field.stored and field.name != "id"]
        return _excerpt(_format_cells(self._original, names, index)), ""

    def _quote_change(self, index: int) -> tuple[str, str]:
        """Return the row before and after the step, from shortly before the first difference."""
        names = [
            name
            for name in dict.fromkeys(self._changed_columns)
            if _get_column(self._original, name)[index] != self.get_column(name)[index]
        ]
        before, after = _format_cells(self._original, names, index), _format_cells(self.rows, names, index)
        difference = len(commonprefix([before, after]))  # noqa: RUF071
        return _excerpt(before, difference), _excerpt(after, difference)


def _get_column(rows: pa.Table, name: str) -> pa.Array:
    return contiguous(rows[name]) if name in rows.column_names else pa.nulls(len(rows), pa.string())


def _format_cells(rows: pa.Table, names: Sequence[str], index: int) -> str:
    """Return a row's values in these columns, each after its name unless it is a document's text."""
    cells = {name.removeprefix(user_columns.PREFIX): _get_column(rows, name)[index].as_py() for name in names}
    return "\n".join(cell if name == "text" else f"{name}: {cell}" for name, cell in cells.items() if cell is not None)


def _excerpt(text: str, position: int = 0) -> str:
    """Return the part of a text around a position. It is masked, so that it can't undo a later `mask` step."""
    # The margins are masked too, or else an address that the excerpt cuts in two would not be recognized.
    margin = 2 * EXCERPT_CHARACTERS
    before = mask_text(text[max(position - margin, 0) : position], list(MASKS), Counter())
    window = mask_text(text[max(position - margin, 0) : position + margin], list(MASKS), Counter())
    start = max(len(before) - EXCERPT_CHARACTERS // 3, 0)
    stop = start + EXCERPT_CHARACTERS
    return "…" * (start > 0) + window[start:stop] + "…" * (stop < len(window))
