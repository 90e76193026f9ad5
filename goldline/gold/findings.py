"""What the audit can say about a gold query."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum


class Verdict(StrEnum):
    """From best to worst. A question's verdict is that of its worst finding."""

    OK = "ok"
    SUSPECT = "suspect"
    UNDETERMINED = "undetermined"
    UNUSABLE = "unusable"

    @property
    def severity(self) -> int:
        return list(Verdict).index(self)


@dataclass(frozen=True)
class Shown:
    """Some rows that a proof returns. Cells are SQL literals; `total` counts the rows left out too."""

    title: str
    columns: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    total: int


@dataclass(frozen=True)
class Finding:
    check: str
    verdict: Verdict
    detail: str
    proof: str = ""
    """SQL to paste into sqlite3. Empty where there is nothing to run, or nothing safe to run."""
    shows: tuple[Shown, ...] = ()
    suggestion: str | None = None
    """The gold with its likely repair."""


_BY_VERDICT = {
    Verdict.UNUSABLE: {
        "invalid": "The record can't be read, or has no question or no database.",
        "missing-database": "The question's database is not in the folder of databases.",
        "no-gold": "The record has no gold SQL.",
        "error": "SQLite refuses the query.",
        "not-read-only": "The gold is something other than one query that only reads.",
        "timeout": "The query is over the work limit.",
        "too-large": "The answer is over the limit on rows or bytes.",
        "empty": "The answer has no rows, so any query that finds nothing would score.",
        "null-answer": "The answer has nothing but NULLs.",
        "answer-mismatch": "The record's stored answer is not what its SQL returns.",
    },
    Verdict.UNDETERMINED: {
        "tie-at-limit": "LIMIT or OFFSET cuts through tied rows, and the choice changes the answer.",
        "limit-without-order": "LIMIT keeps some rows of a larger, unordered result.",
        "bare-column": "A column that is neither grouped nor aggregated has several values in a group.",
        "scalar-subquery": "A subquery used as one value returns several different ones.",
        "order-dependent": "The answer changes when rows are stored in another order.",
        "volatile": "The answer depends on random() or the clock.",
        "conflicting-gold": "The same question on the same database has another gold with another answer.",
    },
    Verdict.SUSPECT: {
        "literal-not-found": "A literal matches no value, but does once case or spaces are folded.",
        "text-as-number": "Numbers stored as text are ordered or compared as text.",
        "null-first": "A NULL wins as the smallest value.",
        "not-in-null": "A NULL empties NOT IN.",
        "join-without-condition": "Two tables are joined with no condition between them.",
        "join-off-key": "A join uses columns other than the declared key between its tables.",
        "join-fanout": "A join repeats rows, which inflates a count, sum or average or repeats entities.",
        "missing-zero-groups": '"Fewest" or "at most" over an inner join leaves out those with none.',
        "group-by-name": "Grouping by a name merges different entities.",
        "integer-division": "A division of integers drops the remainder.",
        "and-or-precedence": "AND binds before OR, and parentheses would change the answer.",
        "not-checked": "A check could not finish, most often because its probes ran out of their budget.",
        "zero-count": "The answer is a single 0, which many wrong queries give too.",
    },
}

CHECKS: Mapping[str, Verdict] = {name: verdict for verdict, names in _BY_VERDICT.items() for name in names}
"""Every check, in order of precedence: a dropped question's reason is the first that it fails."""

MEANINGS: Mapping[str, str] = {name: line for lines in _BY_VERDICT.values() for name, line in lines.items()}

DEFAULT_DROP = (Verdict.UNUSABLE.value, Verdict.UNDETERMINED.value)
