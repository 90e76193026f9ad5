"""The `mask` step: replace personal details with placeholders."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from goldline.arrays import strings
from goldline.cleaning.lines import match
from goldline.cleaning.masking import MASKS, mask_text
from goldline.engine import marks
from goldline.schemas.manifest import Json
from goldline.tasks.clean.editor import RuleLabel, ShardEditor
from goldline.tasks.clean.prose import check_rows_have_text, edit_nested_text
from goldline.tasks.clean.step import Step


@dataclass(frozen=True)
class MaskStep(Step):
    """Masks the dropped rows and the ledger's details too, because the dataset stores those as well."""

    masks: Sequence[str]
    name = "mask"

    def settings(self) -> Json:
        return sorted(self.masks)

    def apply(self, editor: ShardEditor) -> None:
        check_rows_have_text(editor)
        editor.shows_originals = False
        counts_by_row: dict[int, Counter[str]] = {}
        for field in editor.kind.fields:
            if field.name in editor.kind.prose_fields:
                for index, counts in self._mask_column(editor, field.name, field.nested).items():
                    counts_by_row.setdefault(index, Counter()).update(counts)

        # A detail may quote its row, as an exception's message often does.
        details = editor.get_column("detail")
        if any(match(details.fill_null(""), MASKS[name].hint).any() for name in self.masks):
            masked = [detail and mask_text(detail, self.masks, Counter()) for detail in details.to_pylist()]
            editor.rows = marks.with_columns(editor.rows, detail=strings(masked))

        kept = {index: counts_by_row[index] for index in editor.kept.tolist() if index in counts_by_row}
        editor.note("masked", {index: _format_counts(counts) for index, counts in kept.items()})
        for name in self.masks:
            details = {index: _format_counts(counts) for index, counts in kept.items() if counts[name]}
            editor.count_changes(RuleLabel(name, f"Each {MASKS[name].noun} becomes {MASKS[name].placeholder}"), details)

    def _mask_column(self, editor: ShardEditor, column: str, is_nested: bool) -> dict[int, Counter[str]]:
        """Mask one column, and return how many details of each sort were replaced in each row that had some."""
        cells = editor.get_column(column)
        may_match = {name: match(cells.fill_null(""), MASKS[name].hint) for name in self.masks}
        masked_cells, counts_by_row = [], {}
        for index in np.flatnonzero(np.any(list(may_match.values()), axis=0)).tolist():
            counts = Counter[str]()
            mask = partial(mask_text, names=[name for name in self.masks if may_match[name][index]], counts=counts)
            cell = cells[index].as_py()
            masked = edit_nested_text(cell, mask) if is_nested else mask(cell)
            if counts:
                masked_cells.append(masked)
                counts_by_row[index] = counts
        editor.set_cells(column, np.array(list(counts_by_row), np.int64), strings(masked_cells))
        return counts_by_row


def _format_counts(counts: Counter[str]) -> str:
    return ", ".join(f"{name} ({counts[name]:,})" for name in MASKS if counts[name]) + "."
