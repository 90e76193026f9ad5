"""What a valid document is: it has text, or a list of token ids that the recipe's tokenizer knows."""

import pyarrow as pa
import pyarrow.compute as pc
from pandera.pyarrow import Column, DataFrameSchema

from goldline.schemas.rows.checks import field_column, get_fact, row_check

# Nine digits always fit the 32 bits in which an id is stored.
TOKEN_IDS_PATTERN = r"^\s*\[\s*(\d{1,9}\s*(,\s*\d{1,9}\s*)*)?\]\s*$"

HAS_TEXT_OR_IDS = row_check(
    "has_text_or_ids",
    lambda data: pc.or_(data.table["text"].is_valid(), data.table["input_ids"].is_valid()),
    "text is missing",
)
IS_TOKEN_ID_LIST = row_check(
    "is_token_id_list",
    lambda data: pc.match_substring_regex(data.table[data.key], TOKEN_IDS_PATTERN),
    "input_ids is not a list of whole numbers from 0: $value",
)

RECORD = DataFrameSchema(
    {
        "id": field_column(),
        # Blank text is valid. The filter stage drops it as `too-short`.
        "text": field_column(HAS_TEXT_OR_IDS),
        "input_ids": field_column(IS_TOKEN_ID_LIST),
    }
)


def token_ids_schema(vocabulary_size: int) -> DataFrameSchema:
    """Make the schema of documents that come as token ids. It needs the fact `input_ids:largest_id`."""
    is_in_vocabulary = row_check(
        "is_in_vocabulary",
        lambda data: pc.less(get_fact(data, "largest_id"), vocabulary_size),
        f"input_ids has the id $largest_id, but the tokenizer's last id is {vocabulary_size - 1}",
    )
    return DataFrameSchema({"input_ids": Column(pa.string(), is_in_vocabulary, nullable=True)})
