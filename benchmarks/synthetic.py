"""Write synthetic datasets with only the training libraries, for a machine that lacks those that a build needs."""

import json
from pathlib import Path

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.parquet as pq

from goldline.files import sha256_of, write_text
from goldline.gold.answers import Answer
from goldline.schemas.decisions import MARKERS
from goldline.schemas.manifest import FATES, LABELS, SPLITS, STREAM, Manifest, StoredFile, TokenizerSummary
from goldline.schemas.objectives import OBJECTIVES
from goldline.schemas.tables import REJECTED, REJECTED_TYPE, TARGETS
from goldline.store.dataset import Dataset
from goldline.store.layout import VERSIONS_FOLDER, DatasetFolder
from goldline.tokenizing.decisions import DecisionEncoder
from goldline.tokenizing.encoder import Encoder
from goldline.tokenizing.vocabulary import Vocabulary

VOCABULARY_SIZE = 260
SPECIAL_TOKEN_COUNT = 4
VALIDATION_ROWS = 16


def write_synthetic_dataset(path: Path, objective: str, context: int, rows: int) -> Dataset:
    """Write a dataset at `path` that suits the objective and has `rows` training rows, and open it.

    Each row's token ids count upwards from a random start, which a model learns quickly. Where the objective uses a
    loss mask, the targets are the last quarter of the row. For `grpo` the rows are SQL queries instead, half of which
    are right, and for `decide` they ask whether a number is odd. For `dpo`, the rejected reply counts downwards.
    """
    layout = OBJECTIVES[objective].layout
    kind = OBJECTIVES[objective].required_kind
    vocabulary = Vocabulary.train([], VOCABULARY_SIZE, None).with_markers(MARKERS if layout == LABELS else ())
    rng = np.random.default_rng(0)
    files_folder = path / "files"
    files_folder.mkdir(parents=True)

    files = []
    row_counts = dict(zip(FATES, (rows, VALIDATION_ROWS, 0, 0), strict=True))
    token_counts = {}
    for fate, count in row_counts.items():
        table, tokens = _make_split(count, kind, layout, vocabulary, context, rng)
        pq.write_table(table, files_folder / f"{fate}.parquet")
        np.save(files_folder / f"{fate}.npy", tokens)
        files.append(_describe_file("rows", fate, files_folder / f"{fate}.parquet"))
        files.append(_describe_file("tokens", fate, files_folder / f"{fate}.npy"))
        token_counts[fate] = len(tokens)
    for name, text in vocabulary.files.items():
        write_text(files_folder / name, text)
        files.append(_describe_file("tokenizer", name, files_folder / name))
    (files_folder / "empty.sqlite").touch()
    files.append(_describe_file("database", "?", files_folder / "empty.sqlite"))

    settings = {"sql": {"system": None, "limits": {}}, "decisions": {"slots": "lead", "max_questions": 1}}
    tokenizer = TokenizerSummary(None, None, True, vocabulary.tokenizer().get_vocab_size(), context, [2], 0)
    split_tokens = {split: token_counts[split] for split in SPLITS}
    manifest = Manifest(
        path.name, kind or "made-up", settings, {}, [], row_counts, {}, {}, split_tokens, tokenizer, files, layout
    )
    folder = DatasetFolder.of(path)
    folder.version_file(VERSIONS_FOLDER, manifest.version).write(manifest.to_json())
    folder.set_latest(manifest.version)
    return Dataset.open(path)


def _make_split(
    count: int, kind: str | None, layout: str, vocabulary: Vocabulary, context: int, rng: np.random.Generator
) -> tuple[pa.Table, npt.NDArray[np.uint16]]:
    """Return a table of `count` rows, and their token ids end to end."""
    lengths = rng.integers(context // 8, context, count).tolist()
    ids = [_counting_ids(length, rng) for length in lengths]
    targets = [[{"start": 0 if layout == STREAM else length * 3 // 4, "stop": length}] for length in lengths]
    columns = {}
    if kind == "sql":
        columns = _sql_columns(count)
        encoder = Encoder(vocabulary, context)
        prompt = encoder.prompt(None, "?")
        ids = [prompt.ids + encoder.answer(prompt, f"SELECT {number % 2}") for number in range(count)]
        targets = [[{"start": len(prompt.ids), "stop": len(row_ids)}] for row_ids in ids]
    elif kind == "traces":
        columns = _trace_columns(count) | {REJECTED: _reverse_replies(ids, targets)}
    elif layout == LABELS:
        columns = _decision_columns(count)
        ids = [DecisionEncoder(vocabulary, context)(row)[0].ids for row in pa.table(columns).to_pylist()]
    token_counts = np.array([len(row_ids) for row_ids in ids], int)
    table = pa.table({"token_count": token_counts, "targets": pa.array(targets, TARGETS), **columns})
    return table, np.concatenate([[], *ids]).astype("<u2")


def _counting_ids(length: int, rng: np.random.Generator) -> list[int]:
    """Return consecutive token ids from a random start. They wrap around, and skip the special tokens."""
    positions = rng.integers(VOCABULARY_SIZE) + np.arange(length)
    ids: list[int] = (SPECIAL_TOKEN_COUNT + positions % (VOCABULARY_SIZE - SPECIAL_TOKEN_COUNT)).tolist()
    return ids


def _sql_columns(count: int) -> dict[str, pa.Array]:
    """Return questions for which any query that gives the single value 1 is right."""
    row = dict.fromkeys(("row_id", "source", "question", "evidence", "database", "request"), "?")
    row["answer"] = Answer(("1",), ((1,),), None, False).to_json()
    return {name: pa.array([value] * count, pa.string()) for name, value in row.items()}


def _trace_columns(count: int) -> dict[str, pa.Array]:
    """Return two-turn conversations, in each of which the assistant recovers from one tool error."""
    conversations = [
        [
            {"role": "user", "content": f"{number} is taken."},
            {"role": "assistant", "content": f"Try {number + 1}.", "tool_error": "taken"},
        ]
        for number in range(count)
    ]
    return {
        "row_id": pa.array([str(number) for number in range(count)], pa.string()),
        "turns": pa.array([json.dumps(turns) for turns in conversations], pa.string()),
        "tools": pa.nulls(count, pa.string()),
        "recoveries": pa.array(np.ones(count, int)),
    }


def _reverse_replies(ids: list[list[int]], targets: list[list[dict[str, int]]]) -> pa.Array:
    """Return a rejected side for each row: the same prompt, with the targets in reverse order."""
    rejected = [
        [{"ids": row_ids[: span["start"]] + row_ids[span["start"] :][::-1], "targets": [span]}]
        for row_ids, (span,) in zip(ids, targets, strict=True)
    ]
    return pa.array(rejected, REJECTED_TYPE)


def _decision_columns(count: int) -> dict[str, pa.Array]:
    """Return decisions whose state is a number, and whose one question is whether it is odd."""
    questions = json.dumps({"odd": {"type": "noul", "instructions": "Odd?"}})
    return {
        "state": pa.array([str(number) for number in range(count)], pa.string()),
        "questions": pa.array([questions] * count, pa.string()),
        "gold": pa.array([json.dumps({"odd": bool(number % 2)}) for number in range(count)], pa.string()),
    }


def _describe_file(role: str, label: str, path: Path) -> StoredFile:
    """Return the manifest's entry for a file in the dataset's `files` folder."""
    return StoredFile(role, label, f"files/{path.name}", sha256_of(path), path.stat().st_size)
