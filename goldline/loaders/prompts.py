"""The questions of a `sql` dataset as a table of prompts, for reinforcement learning trainers such as TRL."""

import pyarrow as pa

from goldline.errors import InputError
from goldline.store.dataset import Dataset

_MESSAGES_TYPE = pa.list_(pa.struct([("role", pa.string()), ("content", pa.string())]))


def prompt_table(dataset: Dataset, split: str) -> pa.Table:
    """Return a split as the columns `prompt`, `row_id`, `database`, `gold_sql` and `gold`.

    `prompt` is a list of chat messages, and `gold` is the result of the gold query, as JSON.
    """
    check_is_sql_dataset(dataset)
    rows = dataset.rows(split)
    check_answers(dataset, rows)
    system_prompt = dataset.settings("sql")["system"]
    system_messages = [{"role": "system", "content": system_prompt}] if system_prompt else []
    prompts = [[*system_messages, {"role": "user", "content": request}] for request in rows["request"].to_pylist()]
    table = rows.select(["row_id", "database", "gold_sql"]).append_column("gold", rows["answer"])
    return table.add_column(0, "prompt", pa.array(prompts, _MESSAGES_TYPE))


def check_is_sql_dataset(dataset: Dataset) -> None:
    """Raise unless the dataset is of the kind `sql`, which is the only kind that has rewards."""
    if dataset.manifest.kind != "sql":
        raise InputError(
            f"{dataset.address} is of the kind {dataset.manifest.kind}. Rewards need a dataset of the kind sql."
        )


def check_answers(dataset: Dataset, rows: pa.Table) -> None:
    """Raise if any row lacks the result of its gold query, because a reply to it could not be rewarded."""
    if missing_count := rows["answer"].null_count:
        raise InputError(
            f"{dataset.address}: the gold of {missing_count:,} of these questions gives no answer to reward. "
            "Put `unusable` back in the recipe's `sql.drop`, and build again."
        )
