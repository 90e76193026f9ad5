"""The checks that every kind's fields get, and the functions from which the row schemas are built.

Some checks need more than a column's text: what the source file held, or what a parser found. The code that reads or
parses a column records that in *fact columns* beside it, named `COLUMN:FACT`, such as `turns:is_list`. A row is thus
parsed once, however many checks look at it. A fact is null where it is unknown, and a check passes on a null.
"""

from collections.abc import Callable, Collection, Iterable

import pyarrow as pa
import pyarrow.compute as pc
from pandera.pyarrow import Check, Column, DataFrameSchema, PyArrowData

Predicate = Callable[[PyArrowData], pa.ChunkedArray | bool]
"""A function that returns whether each row passes, or True if all of them do."""


def row_check(name: str, passes: Predicate, message: str, reason: str = "invalid") -> Check:
    """Make a named check on a column.

    A row that fails is dropped with the ledger reason `reason`, and `message` becomes its detail. In the message,
    `$column` is the column's name, `$value` is the start of the row's value, and any other `$name` is a fact.
    """

    def all_or_each(data: PyArrowData) -> pa.ChunkedArray | bool:
        """Answer with a single True when all rows pass, which pandera handles much faster."""
        result = passes(data)
        is_mask = isinstance(result, pa.Array | pa.ChunkedArray)
        return True if is_mask and pc.all(result, min_count=0).as_py() else result

    # pandera copies each failure case that it reports into Python. One is enough, because its mask covers every row.
    return Check(all_or_each, name=name, error=message, title=reason, n_failure_cases=1)


def get_fact(data: PyArrowData, fact: str) -> pa.ChunkedArray:
    """Return one fact about the column that is being checked."""
    return data.table[f"{data.key}:{fact}"]


def fact_is_true(fact: str) -> Predicate:
    """Make a predicate that passes the rows for which a boolean fact is true."""
    return lambda data: get_fact(data, fact)


def fact_is_absent(fact: str) -> Predicate:
    """Make a predicate that passes the rows without this fact. The table may leave out a fact that no row has."""
    return lambda data: f"{data.key}:{fact}" not in data.table.column_names or get_fact(data, fact).is_null()


# These two facts come from `goldline.kinds.fields`. Each holds the name of the source file's offending column.
IS_UTF8 = row_check(
    "is_utf8",
    fact_is_absent("binary_column"),
    """"$binary_column" has bytes that aren't UTF-8; save the file as UTF-8""",
)
IS_NOT_NESTED = row_check(
    "is_not_nested",
    fact_is_absent("nested_column"),
    '"$nested_column" holds a list or an object, not text',
)

# JSON can spell half of a UTF-16 surrogate pair, as in "\ud83d". It has no UTF-8 form, so it can't be tokenized.
HAS_NO_HALF_SURROGATE = row_check(
    "has_no_half_surrogate",
    fact_is_true("is_encodable"),
    "$column holds half of a surrogate pair, which is not valid text",
)


def field_column(*checks: Check, required: bool = False) -> Column:
    """Make the column of one field of a record, with the checks that every field gets and then `checks`.

    Blank values have become null by this point, so a `required` field must be neither missing nor blank.
    """
    return Column(pa.string(), [IS_UTF8, IS_NOT_NESTED, *checks], nullable=not required)


def default_record_schema(names: Iterable[str], required: Collection[str]) -> DataFrameSchema:
    """Make the schema of records whose fields need no checks of their own."""
    return DataFrameSchema({name: field_column(required=name in required) for name in names})
