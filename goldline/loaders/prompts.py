"""A dataset's questions as other trainers take them for reinforcement learning."""

import pyarrow as pa

from goldline.errors import InputError
from goldline.store.dataset import Dataset

_MESSAGES = pa.list_(pa.struct([("role", pa.string()), ("content", pa.string())]))


def prompt_table(dataset: Dataset, split: str) -> pa.Table:
    """`prompt` as chat messages, `row_id`, `database`, `gold_sql`, and `gold`: the gold's answer as JSON."""
    check_questions(dataset)
    rows, system = dataset.rows(split), dataset.settings("sql")["system"]
    check_answers(dataset, rows)
    opening = [{"role": "system", "content": system}] if system else []
    messages = [[*opening, {"role": "user", "content": request}] for request in rows["request"].to_pylist()]
    table = rows.select(["row_id", "database", "gold_sql"]).append_column("gold", rows["answer"])
    return table.add_column(0, "prompt", pa.array(messages, _MESSAGES))


def check_questions(dataset: Dataset) -> None:
    if dataset.manifest.kind != "sql":
        raise InputError(f"{dataset.address} is of the kind {dataset.manifest.kind}. Rewards need one of sql.")


def check_answers(dataset: Dataset, rows: pa.Table) -> None:
    if missing := rows["answer"].null_count:
        raise InputError(
            f"{dataset.address}: the gold of {missing:,} of these questions gives no answer to reward. "
            "Put `unusable` back in the recipe's `sql.drop`, and build again."
        )
