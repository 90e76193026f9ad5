"""Decide which audited questions to drop, by audit verdict, reviewer's decision and difficulty."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import strings
from goldline.engine import marks
from goldline.errors import InputError
from goldline.gold.alternatives import read_other_golds
from goldline.gold.verdicts import assign_verdicts
from goldline.kinds.protocol import Checked
from goldline.schemas.reasons import DIFFICULTIES
from goldline.schemas.recipe_locations import RecipeLocations


def drop_by_verdict(checked: Checked, drop: Sequence[str], locations: RecipeLocations) -> Checked:
    """Give each row a `verdict`, and drop those with a verdict or check in `drop`, unless a reviewer keeps them."""
    rows = checked.rows
    # A row that is already dropped, as by a reviewer, must not count as conflicting with one that is kept.
    answers = pc.if_else(marks.is_kept(rows), rows["answer"], None)
    comparable = marks.with_columns(rows, answer=answers, evidence=rows["hints"])
    judged = assign_verdicts(comparable, checked.findings, drop)
    reasons = judged.verdicts["reason"]
    verdicts = pc.if_else(rows["audited"], judged.verdicts["verdict"], None)

    is_overruled = pc.and_(pc.fill_null(pc.equal(rows["decision"], "keep"), False), pc.is_valid(reasons))
    unusable = pc.index(pc.and_(is_overruled, pc.equal(verdicts, "unusable")), True).as_py()
    if unusable >= 0:
        raise InputError(
            f'{locations.line_of("sql", "corrections")}: row "{rows["row_id"][unusable]}" is to be kept, but its gold '
            f"is unusable ({reasons[unusable]}). Give the correction a `gold_sql` that has an answer."
        )

    had_kept_rows = pc.any(marks.is_kept(rows)).as_py()
    details = pc.if_else(is_overruled, None, judged.verdicts["detail"])
    rows = marks.drop(marks.with_columns(rows, verdict=verdicts), "filter", reasons, details)
    overruled_notes = pc.binary_join_element_wise("in review, despite", reasons, " ")
    rows = marks.note(rows, "filter", "kept", pc.if_else(is_overruled, overruled_notes, None))
    if "excused" in rows.column_names:
        excuses = pc.binary_join_element_wise(
            "its test suite judges it, despite", judged.verdicts["excused_check"], " "
        )
        rows = marks.note(rows, "filter", "kept-with-suite", pc.if_else(is_overruled, None, excuses))
        rows = marks.note(rows, "filter", "no-suite", rows["suite_problem"])
    rows = marks.note(
        rows, "filter", "several-golds", strings(list(map(_count_golds, rows["other_golds"].to_pylist())))
    )
    unparsed_note = "the gold got only the checks that need no parse."
    rows = marks.note(rows, "filter", "unparsed", pc.if_else(pc.equal(rows["parsed"], False), unparsed_note, None))
    if had_kept_rows and not pc.any(marks.is_kept(rows)).as_py():
        first = pc.index(pc.is_valid(details), True).as_py()
        raise InputError(
            f"{locations.line_of('sql', 'databases')}: every question's gold is broken: "
            f"{marks.format_value_counts(rows['reason'])}. "
            f"The first is at {rows['source'][first]} position {rows['position'][first]}: {details[first]}\n"
            "Check that these are the questions' databases. `goldline audit` shows each finding."
        )
    return Checked(rows, judged.findings)


def _count_golds(other_golds: str | None) -> str | None:
    """Return the ledger's note for a question that has several golds, or else None."""
    if others := read_other_golds(other_golds):
        return f"{1 + sum(other.answer is not None for other in others)} of its {1 + len(others)} golds are accepted."
    return None


def drop_by_difficulty(rows: pa.Table, allowed: Sequence[str], locations: RecipeLocations) -> pa.Table:
    """Drop the rows whose difficulty is not allowed, except in test sources. An empty `allowed` keeps all rows."""
    if not allowed:
        return rows
    wanted = [label.strip().lower() for label in allowed]
    labels = pc.utf8_lower(pc.utf8_trim_whitespace(rows["difficulty"]))
    is_filtered = pc.fill_null(pc.not_equal(rows["pinned"], "test"), True)
    is_wanted = pc.is_in(labels, pa.array(wanted))
    present = marks.count_values(labels)
    # A standard label may well be absent from the data, but any other absent label is a typo.
    unknown = [label for label in wanted if label not in present and label not in DIFFICULTIES]
    drops_all = pc.any(is_filtered).as_py() and not pc.any(pc.and_(is_wanted, is_filtered)).as_py()
    if unknown or drops_all:
        names = " or ".join(f'"{label}"' for label in unknown or wanted)
        lines = [f"{locations.line_of('sql', 'difficulty')}: no question has difficulty {names}."]
        for source in pc.unique(rows["source"].filter(is_filtered)).to_pylist():
            counts = marks.format_value_counts(labels.filter(pc.equal(rows["source"], source)))
            lines.append(f"{source} has: {counts or 'no labels'}.")
        raise InputError("\n".join(lines))
    details = pc.binary_join_element_wise("Its difficulty is ", pc.fill_null(labels, "unknown"), ".", "")
    return marks.drop(rows, "filter", "difficulty", pc.if_else(pc.and_not(is_filtered, is_wanted), details, None))
