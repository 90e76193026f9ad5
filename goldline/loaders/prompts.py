"""The questions of a `sql` dataset as a table of prompts, for reinforcement learning trainers such as TRL."""

import json

import pyarrow as pa

from goldline.errors import InputError
from goldline.store.dataset import Dataset

SUITE_COLUMN = "test_suite"
"""The column of the rows that holds each test suite as JSON. The `gold` of a prompt has a field of the same name."""
OTHER_GOLDS_COLUMN = "other_golds"
"""The column, and the field of a prompt's `gold`, with a question's other gold queries. Older datasets lack it."""

THINKING_COLUMN = "expects_reasoning"
"""The column that says whether the model learns to reason before it answers. It is the same in every row."""

_MESSAGES_TYPE = pa.list_(pa.struct([("role", pa.string()), ("content", pa.string())]))


def prompt_table(dataset: Dataset, split: str) -> pa.Table:
    """Return a split as the columns `prompt`, `row_id`, `database`, `gold_sql` and `gold`.

    `prompt` is a list of chat messages, and `gold` is the result of the gold query as JSON, with its test suite.
    """
    check_is_sql_dataset(dataset)
    gold_columns = list_gold_columns(dataset)
    rows = dataset.rows(split, ["row_id", "database", "gold_sql", "request", *gold_columns])
    check_answers(dataset, rows)
    system_prompt = dataset.settings("sql")["system"]
    system_messages = [{"role": "system", "content": system_prompt}] if system_prompt else []
    prompts = [[*system_messages, {"role": "user", "content": request}] for request in rows["request"].to_pylist()]
    golds = [
        write_gold(row["answer"], row.get(SUITE_COLUMN), row.get(OTHER_GOLDS_COLUMN))
        for row in rows.drop_columns("request").to_pylist()
    ]
    table = rows.select(["row_id", "database", "gold_sql"]).append_column("gold", pa.array(golds, pa.string()))
    return table.add_column(0, "prompt", pa.array(prompts, _MESSAGES_TYPE))


def write_gold(answer: str, suite: str | None, other_golds: str | None = None) -> str:
    """Add the suite and the other golds to the answer's JSON. They stay strings, to be parsed only when needed."""
    added = {name: text for name, text in ((SUITE_COLUMN, suite), (OTHER_GOLDS_COLUMN, other_golds)) if text}
    return json.dumps(json.loads(answer) | added, separators=(",", ":")) if added else answer


def has_suites(dataset: Dataset) -> bool:
    """Return whether the dataset was built with test suites. If not, a column of that name is the user's own."""
    return bool(dataset.settings("sql").get("test_suite"))


def expects_reasoning(dataset: Dataset) -> bool:
    """Return whether the dataset's prompts ask the model to reason first. Older datasets lack the column."""
    return any(row.get(THINKING_COLUMN) for row in dataset.rows("train", ["row_id", THINKING_COLUMN])[:1].to_pylist())


def list_gold_columns(dataset: Dataset) -> list[str]:
    """Return the columns of the rows that a prediction is judged by. Reading skips those that are absent."""
    return ["answer", OTHER_GOLDS_COLUMN, *([SUITE_COLUMN] if has_suites(dataset) else [])]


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
