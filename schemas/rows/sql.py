"""What a valid text-to-SQL record is. Whether its gold query is right is a matter for the audit, in `goldline.gold`."""

from collections.abc import Collection

from pandera.pyarrow import DataFrameSchema

from goldline.schemas.rows.checks import field_column


def record_schema(optional: Collection[str] = ()) -> DataFrameSchema:
    """Make the schema of a question. `optional` names required fields that the caller can do without."""
    return DataFrameSchema(
        {
            "id": field_column(),
            "question": field_column(required="question" not in optional),
            "database": field_column(required="database" not in optional),
            # A record without gold is valid here, so that the audit can report it as `no-gold`.
            "gold_sql": field_column(),
            "evidence": field_column(),
            "difficulty": field_column(),
            "gold_answer": field_column(),
        }
    )
