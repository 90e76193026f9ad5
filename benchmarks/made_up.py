"""Datasets of made-up tokens, written with the training libraries alone, for a machine that can't build one."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from goldline.files import sha256_of, write_text
from goldline.gold.answers import Answer
from goldline.schemas.decisions import MARKERS
from goldline.schemas.manifest import FATES, LABELS, SPLITS, STREAM, Manifest, StoredFile, TokenizerSummary
from goldline.schemas.objectives import OBJECTIVES
from goldline.schemas.tables import TARGETS
from goldline.store.dataset import Dataset
from goldline.store.layout import VERSIONS, DatasetFolder
from goldline.tokenizing.decisions import DecisionEncoder
from goldline.tokenizing.encoder import Encoder
from goldline.tokenizing.vocabulary import Vocabulary

VOCABULARY = 260


def _questions(count: int) -> dict[str, pa.Array]:
    """Any query of one row that gives 1 is right."""
    row = dict.fromkeys(("row_id", "source", "question", "evidence", "database", "request"), "?")
    row["answer"] = Answer(("1",), ((1,),), None, False).to_json()
    return {name: pa.array([value] * count, pa.string()) for name, value in row.items()}


def _traces(count: int) -> dict[str, pa.Array]:
    def turns(number: int) -> str:
        reply = {"role": "assistant", "content": f"Try {number + 1}.", "tool_error": "taken"}
        return json.dumps([{"role": "user", "content": f"{number} is taken."}, reply])

    columns = {"row_id": map(str, range(count)), "turns": map(turns, range(count)), "tools": [None] * count}
    return {name: pa.array(values, pa.string()) for name, values in columns.items()} | {
        "recoveries": np.ones(count, int)
    }


def _decisions(count: int) -> dict[str, pa.Array]:
    question = json.dumps({"odd": {"type": "noul", "instructions": "Odd?"}})
    golds = [json.dumps({"odd": bool(number % 2)}) for number in range(count)]
    columns = {"state": map(str, range(count)), "questions": [question] * count, "gold": golds}
    return {name: pa.array(values, pa.string()) for name, values in columns.items()}


def made_up(path: Path, objective: str, context: int, rows: int) -> Dataset:
    """Rows that count upwards from anywhere, which a model soon learns. An example's targets are its last quarter.

    For `grpo` they are queries instead, of which half are right.
    """
    layout, kind, vocabulary = (
        OBJECTIVES[objective].layout,
        OBJECTIVES[objective].required_kind,
        Vocabulary.train([], VOCABULARY, None),
    )
    vocabulary = vocabulary.with_markers(MARKERS if layout == LABELS else ())
    encoder = Encoder(vocabulary, context)
    folder, draw, files, counts, tokens = DatasetFolder.of(path), np.random.default_rng(0), [], {}, {}
    (stored := path / "files").mkdir(parents=True)

    def add(role: str, label: str, name: str) -> None:
        file = stored / name
        files.append(StoredFile(role, label, f"files/{name}", sha256_of(file), file.stat().st_size))

    for fate, count in zip(FATES, (rows, 16, 0, 0), strict=True):
        lengths = draw.integers(context // 8, context, count)
        ids = [4 + (draw.integers(VOCABULARY) + np.arange(length)) % (VOCABULARY - 4) for length in lengths]
        spans = [[{"start": 0 if layout == STREAM else length * 3 // 4, "stop": length}] for length in lengths.tolist()]
        if kind == "sql":
            prompt = encoder.prompt(None, "?")
            ids = [prompt.ids + encoder.answer(prompt, f"SELECT {number % 2}") for number in range(count)]
            lengths = np.array(list(map(len, ids)), int)
            spans = [[{"start": len(prompt.ids), "stop": len(one)}] for one in ids]
        own = {"sql": _questions, "traces": _traces}[kind](count) if kind else {}
        if layout == LABELS:
            own = _decisions(count)
            ids = [DecisionEncoder(vocabulary, context)(row)[0].ids for row in pa.table(own).to_pylist()]
            lengths = np.array(list(map(len, ids)), int)
        table = pa.table({"token_count": lengths, "targets": pa.array(spans, TARGETS), **own})
        pq.write_table(table, stored / f"{fate}.parquet")
        np.save(stored / f"{fate}.npy", np.concatenate([[], *ids]).astype("<u2"))
        add("rows", fate, f"{fate}.parquet")
        add("tokens", fate, f"{fate}.npy")
        counts[fate], tokens[fate] = count, int(lengths.sum())
    for name, text in vocabulary.files.items():
        write_text(stored / name, text)
        add("tokenizer", name, name)
    (stored / "empty.sqlite").touch()
    add("database", "?", "empty.sqlite")
    settings = {"sql": {"system": None, "limits": {}}, "decisions": {"slots": "lead", "max_questions": 1}}
    tokenizer = TokenizerSummary(None, None, True, vocabulary.tokenizer().get_vocab_size(), context, [2], 0)
    by_split = {split: tokens[split] for split in SPLITS}
    manifest = Manifest(
        path.name, kind or "made-up", settings, {}, [], counts, {}, {}, by_split, tokenizer, files, layout
    )
    folder.version_file(VERSIONS, manifest.version).write(manifest.to_json())
    folder.set_latest(manifest.version)
    return Dataset.open(path)
