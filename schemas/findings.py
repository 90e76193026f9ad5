"""The audit's results: verdicts, findings, and the name and meaning of every check."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum


class Verdict(StrEnum):
    """How far a gold query can be trusted, from best to worst. A question gets the verdict of its worst finding."""

    OK = "ok"
    """No check found a fault."""
    SUSPECT = "suspect"
    """The query has one definite answer, but that is probably not the answer to the question."""
    UNDETERMINED = "undetermined"
    """The query has several equally valid answers, so a correct prediction could be scored as wrong."""
    UNUSABLE = "unusable"
    """The query gives no answer that a prediction can be scored against."""

    @property
    def severity(self) -> int:
        """The rank of this verdict, from 0 for `ok` to 3 for `unusable`."""
        return list(Verdict).index(self)


@dataclass(frozen=True)
class RowPreview:
    """The few rows of a query's result that a report displays."""

    title: str
    columns: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    """Each cell is written as an SQL literal."""
    total: int
    """The number of rows in the whole result."""


@dataclass(frozen=True)
class Finding:
    """One fault that a check found in a gold query."""

    check: str
    verdict: Verdict
    detail: str
    proof: str = ""
    """SQL that demonstrates the fault when pasted into sqlite3 or psql. It is empty if there is nothing safe to run."""
    shows: tuple[RowPreview, ...] = ()
    """Previews of what the proof returns."""
    suggestion: str | None = None
    """The gold query with the likely fix applied."""
    table_column: str | None = None
    """The column whose stored values cause the fault, as `table.column`. Several are separated by commas."""


_MEANINGS_BY_VERDICT = {
    Verdict.UNUSABLE: {
        "invalid": "The record can't be read, or has no question or no database.",
        "missing-database": "The question's database is not among those that were given.",
        "broken-script": "The record's CREATE and INSERT statements don't give a database.",
        "no-gold": "The record has no gold SQL.",
        "error": "The query fails with an error.",
        "not-read-only": "The gold SQL is not a single read-only query.",
        "timeout": "The query takes more steps or time than the limit allows.",
        "too-large": "The result has more rows or bytes than the limit allows.",
        "empty": "The query returns no rows, so any query that returns nothing would match it.",
        "null-answer": "The query returns only NULLs.",
        "answer-mismatch": "The answer stored in the record differs from what its SQL returns.",
    },
    Verdict.UNDETERMINED: {
        "tie-at-limit": "Rows tie at the LIMIT or OFFSET, and the answer depends on which of them are kept.",
        "limit-without-order": "LIMIT has no ORDER BY, so it keeps arbitrary rows of a larger result.",
        "bare-column": "A column that is neither grouped nor aggregated has several values in a group.",
        "scalar-subquery": "A subquery that is used as a single value returns several different values.",
        "order-dependent": "The answer changes when the same rows are stored in a different order.",
        "volatile": "The answer depends on random() or on the current date or time.",
        "no-rows": "The record's script inserts no rows, and no test suite can judge predictions instead.",
        "conflicting-gold": "The same question on the same database has a second gold query with a different answer.",
    },
    Verdict.SUSPECT: {
        "literal-not-found": "A string in the query matches the data only if case or spaces are ignored.",
        "padded-key": "Keys that are joined or looked up differ only in the spaces around them.",
        "text-as-number": "Numbers that are stored as text are sorted or compared as text.",
        "null-first": "NULL sorts first, so it is picked as the smallest value, or on PostgreSQL as the largest.",
        "not-in-null": "The values of a NOT IN include NULL, so no row matches.",
        "join-without-condition": "Two tables are joined without a join condition.",
        "join-off-key": "A join does not use the foreign key that is declared between its tables.",
        "join-fanout": "A join repeats rows, which distorts a count, sum or average, or lists an entity twice.",
        "missing-zero-groups": 'A "fewest" or "at most" query uses an inner join, so it misses counts of 0.',
        "limit-after-aggregate": "An aggregate has no GROUP BY, so its ORDER BY and LIMIT choose nothing.",
        "count-per-group": "A lone count with HAVING gives the size of each group, and not the number of groups.",
        "group-by-name": "Grouping by name merges different entities that have the same name.",
        "integer-division": "Dividing two integers drops the remainder.",
        "and-or-precedence": "AND is evaluated before OR, and adding parentheses would change the answer.",
        "broken-alternative": "One of the question's several gold queries is unusable or undetermined.",
        "models-disagree": "Most systems' predictions agree with one another on another answer.",
        "not-checked": "A check could not finish, usually because its test queries reached the step limit.",
        "zero-count": "The answer is a single 0, which many wrong queries also return.",
    },
}

CHECKS: Mapping[str, Verdict] = {name: verdict for verdict, names in _MEANINGS_BY_VERDICT.items() for name in names}
"""The verdict of each check, in order of precedence. A dropped question's reason is the first check that it fails."""

MEANINGS: Mapping[str, str] = {
    name: meaning for meanings in _MEANINGS_BY_VERDICT.values() for name, meaning in meanings.items()
}
"""The sentence that explains each check in summaries and reports."""

NOT_APPLICABLE: Mapping[str, Mapping[str, str]] = {
    "sqlite": {},
    "postgres": {"scalar-subquery": "PostgreSQL itself refuses such a subquery, which is then an `error`."},
}
"""For each dialect, the checks that are not run, with the reason."""

DEFAULT_DROP = (Verdict.UNUSABLE.value, Verdict.UNDETERMINED.value)
"""Questions with these verdicts are dropped, unless the user chooses otherwise."""
