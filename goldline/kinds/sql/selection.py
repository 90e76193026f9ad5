"""Which audited questions stay: by verdict, by review and by difficulty."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from goldline.engine import marks
from goldline.errors import InputError
from goldline.gold.verdicts import assign_verdicts
from goldline.kinds.protocol import Checked
from goldline.schemas.reasons import DIFFICULTIES
from goldline.schemas.recipe import RecipeLocations


def by_verdict(checked: Checked, drop: Sequence[str], locations: RecipeLocations) -> Checked:
    rows = checked.rows
    # Rows that the review dropped are no rivals of those that it kept.
    rivals = marks.with_columns(rows, answer=pc.if_else(marks.is_kept(rows), rows["answer"], None))
    judged = assign_verdicts(rivals, checked.findings, drop)
    verdicts = pc.if_else(rows["audited"], judged.verdicts["verdict"], None)
    spared = pc.fill_null(pc.equal(rows["decision"], "keep"), False)
    spared = pc.and_(spared, pc.is_valid(judged.verdicts["reason"]))
    if (row := pc.index(pc.and_(spared, pc.equal(verdicts, "unusable")), True).as_py()) >= 0:
        raise InputError(
            f'{locations.line_of("sql", "corrections")}: row "{rows["row_id"][row]}" is to be kept, but its gold is unusable '
            f"({judged.verdicts['reason'][row]}). Give the correction a `gold_sql` that has an answer."
        )
    before = pc.sum(marks.is_kept(rows)).as_py()
    details = pc.if_else(spared, None, judged.verdicts["detail"])
    rows = marks.drop(marks.with_columns(rows, verdict=verdicts), "filter", judged.verdicts["reason"], details)
    despite = pc.binary_join_element_wise("in review, despite", judged.verdicts["reason"], " ")
    rows = marks.note(rows, "filter", "kept", pc.if_else(spared, despite, None))
    rows = marks.note(rows, "filter", "unparsed", _where(pc.equal(rows["parsed"], False), _UNPARSED))
    if before and not pc.any(marks.is_kept(rows)).as_py():
        first = pc.index(pc.is_valid(details), True).as_py()
        raise InputError(
            f"{locations.line_of('sql', 'databases')}: every question's gold is broken: {marks.format_value_counts(rows['reason'])}. "
            f"The first, {rows['source'][first]} position {rows['position'][first]}: {details[first]}\n"
            "Check that these are the questions' databases. `goldline audit` shows each finding."
        )
    return Checked(rows, judged.findings)


_UNPARSED = "the gold got only the checks that need no parse."


def by_difficulty(rows: pa.Table, allowed: Sequence[str], locations: RecipeLocations) -> pa.Table:
    if not allowed:
        return rows
    wanted = [label.strip().lower() for label in allowed]
    labels = pc.utf8_lower(pc.utf8_trim_whitespace(rows["difficulty"]))
    open_to_it = pc.fill_null(pc.not_equal(rows["pinned"], "test"), True)
    matches = pc.is_in(labels, pa.array(wanted))
    present = marks.count_values(labels)
    # A usual label may be absent from the data. Any other absent label is a typo.
    unknown = [label for label in wanted if label not in present and label not in DIFFICULTIES]
    if unknown or (pc.any(open_to_it).as_py() and not pc.any(pc.and_(matches, open_to_it)).as_py()):
        lines = [
            f"{source} has: {marks.format_value_counts(labels.filter(pc.equal(rows['source'], source))) or 'no labels'}."
            for source in pc.unique(rows["source"].filter(open_to_it)).to_pylist()
        ]
        names = " or ".join(f'"{label}"' for label in unknown or wanted)
        raise InputError(
            "\n".join([f"{locations.line_of('sql', 'difficulty')}: no question has difficulty {names}.", *lines])
        )
    details = pc.binary_join_element_wise("Its difficulty is ", pc.fill_null(labels, "unknown"), ".", "")
    return marks.drop(rows, "filter", "difficulty", pc.if_else(pc.and_not(open_to_it, matches), details, None))


def _where(flags: pa.ChunkedArray, detail: str) -> pa.ChunkedArray:
    return pc.if_else(flags, detail, None)
