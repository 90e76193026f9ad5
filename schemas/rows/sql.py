"""What a valid text-to-SQL record is. Whether its gold query is right is a matter for the audit, in `goldline.gold`."""

from collections.abc import Collection, Iterable

from pandera.pyarrow import DataFrameSchema

from goldline.schemas.rows.checks import default_record_schema

# A record without gold is valid here, so that the audit can report it as `no-gold`.
_REQUIRED = {"question", "database", "database_script"}


def record_schema(names: Iterable[str], optional: Collection[str] = ()) -> DataFrameSchema:
    """Make the schema of a question with these fields. `optional` names required ones that the caller can spare."""
    return default_record_schema(names, _REQUIRED.difference(optional))
