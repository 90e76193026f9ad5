"""Apply a corrections file in `goldline audit`, with the result that it has in a build."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import strings
from goldline.engine import marks
from goldline.errors import InputError, MissingFileError, format_count
from goldline.kinds.sql.corrections import (
    Correction,
    apply_corrections,
    check_correction_ids,
    read_corrections,
    warn_about_corrections,
)
from goldline.progress import Progress
from goldline.sources.readers.options import DEFAULT_OPTIONS


def read_corrections_file(path: Path, progress: Progress) -> list[Correction]:
    """Read the file that `--corrections` names."""
    if not path.is_file():
        raise MissingFileError(f"{path}: there is no such file of corrections. Check the path.")
    warn_about_corrections(path, str(path), DEFAULT_OPTIONS, progress.warn)
    return read_corrections(path, str(path), DEFAULT_OPTIONS)


def correct_questions(
    questions: pa.Table, path: Path | None, corrections: Sequence[Correction], progress: Progress
) -> pa.Table:
    """Replace the corrected golds, and add the columns `source`, `decision`, `decision_note` and `is_corrected`.

    `path` is the questions' file, or None for a table. A recipe's corrections may name its other sources too, and
    those are skipped with a warning.
    """
    source = _find_source_name(path, corrections)
    row_ids = set(questions["row_id"].to_pylist())
    own: list[Correction] = []
    others: list[Correction] = []
    for correction in corrections:
        is_own = ":" not in correction.id or correction.id in row_ids or correction.id.startswith(f"{source}:")
        (own if is_own else others).append(correction)
    if others:
        count = format_count(len(others), "correction")
        progress.warn(f'Skipped {count} for sources other than {source}, such as "{others[0].id}".')
    rows = marks.with_columns(
        questions,
        source=pa.repeat(source, len(questions)),
        **dict.fromkeys(marks.MARKS, pa.nulls(len(questions), pa.string())),
    )
    check_correction_ids(rows, own)
    rows = apply_corrections(rows, own)
    is_corrected = pc.fill_null(pc.match_substring(rows["notes"], "corrected"), False)
    rows = marks.with_columns(rows, decision_note=rows["detail"], is_corrected=is_corrected)
    return rows.drop_columns(list(marks.MARKS))


def _find_source_name(path: Path | None, corrections: Sequence[Correction]) -> str:
    """Return the name by which the corrections know the file. A source in a folder is named by its path in there."""
    if path is None:
        return "questions"
    parts = path.absolute().parts
    longest_first = ("/".join(parts[start:]) for start in range(1, len(parts)))
    used = (name for name in longest_first if any(entry.id.startswith(f"{name}:") for entry in corrections))
    return next(used, path.name)


def apply_decisions(questions: pa.Table) -> pa.Table:
    """Overrule the audit's `reason` and `detail` for the questions that a reviewer keeps or drops."""
    reasons, details = questions["reason"].to_pylist(), questions["detail"].to_pylist()
    for index, row in enumerate(questions.select(["row_id", "verdict", "decision", "decision_note"]).to_pylist()):
        if row["decision"] == "drop":
            reasons[index], details[index] = "reviewed", row["decision_note"]
        elif row["decision"] == "keep":
            if row["verdict"] == "unusable" and reasons[index]:
                raise InputError(
                    f'The corrections keep row "{row["row_id"]}", but its gold is unusable ({reasons[index]}). '
                    "Give the correction a `gold_sql` that has an answer."
                )
            reasons[index] = details[index] = None
    return marks.with_columns(questions, reason=strings(reasons), detail=strings(details))
