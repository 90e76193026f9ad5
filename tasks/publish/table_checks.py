"""Validate a version's tables against the schemas of `goldline.schemas.rows.published`, before they are stored."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.engine.shards import Shard
from goldline.kinds.validation import find_failures

_ROWS_SHOWN = 5


class TableCheckError(RuntimeError):
    """A table that is about to be published is inconsistent, because of a bug in a stage or in the kind."""


def check_table(name: str, table: pa.Table) -> None:
    """Validate the `ledger`, `rows` or `findings` table, and raise an error that names the failing rows and checks."""
    from pandera.errors import SchemaError

    from goldline.schemas.rows import published

    schema = {"ledger": published.LEDGER, "rows": published.ROWS, "findings": published.FINDINGS}[name]
    try:
        details = find_failures(table, schema).details
    except SchemaError as error:
        raise _failure(f"The {name} table is malformed: {error}") from error
    if details.null_count == len(table):
        return
    failing = table.select(["row_id", "source", "position"]).append_column("detail", details).filter(details.is_valid())
    lines = [
        f"  {row['source']} position {row['position']} (id {row['row_id']}): {row['detail']}"
        for row in failing[:_ROWS_SHOWN].to_pylist()
    ]
    raise _failure(f"The {name} table fails its checks in {len(failing):,} of {len(table):,} rows:", *lines)


def check_token_file(rows: pa.Table, token_ids: pa.ChunkedArray, dtype: np.dtype[np.generic]) -> None:
    """Check that the token ids are as many as the rows say, and that they fit the type in which they are stored."""
    expected = pc.sum(rows["token_count"], min_count=0).as_py()
    present = len(token_ids) - token_ids.null_count
    if present != expected or token_ids.null_count:
        problem = f"would hold {present:,} token ids, but token_count adds up to {expected:,} [check: token_count_sum]"
    elif present and (largest := pc.max(token_ids).as_py()) >= 256**dtype.itemsize:
        problem = f"can't hold the id {largest:,}, which the tokenizer doesn't have [check: ids_fit_type]"
    else:
        return
    start = f" for the rows from {rows['source'][0]} position {rows['position'][0]}" if len(rows) else ""
    raise _failure(f"The token file{start} {problem}")


def check_positions_are_consecutive(shards: Sequence[Shard]) -> None:
    """Check that no two shards share a position in a source. The ledger's schema sees only a few shards at a time."""
    next_positions = Counter[str]()
    for shard in shards:
        for source, start, row_count in shard.segments:
            if start != next_positions[source]:
                rows = f"The rows {source} {start}-{start + row_count - 1}"
                raise _failure(f"{rows} should start at position {next_positions[source]} [check: is_unique_in_source]")
            next_positions[source] += row_count


def _failure(*lines: str) -> TableCheckError:
    advice = "Nothing was published. This is a bug in the kind or in Goldline, and not in the data. Please report it."
    return TableCheckError("\n".join([*lines, advice]))
