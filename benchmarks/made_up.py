"""Datasets of made-up tokens, written with the training libraries alone, for a machine that can't build one."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from goldline.schemas.manifest import FATES, SPLITS, STREAM, Manifest, StoredFile, TokenizerSummary
from goldline.schemas.tables import TARGETS
from goldline.store.dataset import Dataset
from goldline.store.files import sha256_of, write_text
from goldline.store.layout import Folder
from goldline.tokenizing.vocabulary import Vocabulary

VOCABULARY = 260


def made_up(path: Path, layout: str, context: int, rows: int) -> Dataset:
    """Rows that count upwards from anywhere, which a model soon learns. An example's targets are its last quarter."""
    folder, draw, files, counts, tokens = Folder(path), np.random.default_rng(0), [], {}, {}
    folder.files.mkdir(parents=True)

    def add(role: str, label: str, name: str) -> None:
        file = folder.files / name
        files.append(StoredFile(role, label, f"files/{name}", sha256_of(file), file.stat().st_size))

    for fate, count in zip(FATES, (rows, 16, 0, 0), strict=True):
        lengths = draw.integers(context // 8, context, count)
        ids = [4 + (draw.integers(VOCABULARY) + np.arange(length)) % (VOCABULARY - 4) for length in lengths]
        spans = [[{"start": 0 if layout == STREAM else length * 3 // 4, "stop": length}] for length in lengths.tolist()]
        pq.write_table(
            pa.table({"token_count": lengths, "targets": pa.array(spans, TARGETS)}), folder.files / f"{fate}.parquet"
        )
        np.save(folder.files / f"{fate}.npy", np.concatenate([[], *ids]).astype("<u2"))
        add("rows", fate, f"{fate}.parquet")
        add("tokens", fate, f"{fate}.npy")
        counts[fate], tokens[fate] = count, int(lengths.sum())
    for name, text in Vocabulary.train([], VOCABULARY, None).files.items():
        write_text(folder.files / name, text)
        add("tokenizer", name, name)
    tokenizer = TokenizerSummary(None, None, True, VOCABULARY, context, [2], 0)
    by_split = {split: tokens[split] for split in SPLITS}
    manifest = Manifest(path.name, "made-up", {}, {}, [], counts, {}, {}, by_split, tokenizer, files, layout)
    write_text(folder.manifest_path(manifest.version), manifest.to_json())
    write_text(folder.pointer, json.dumps({"version": manifest.version}))
    return Dataset.open(path)
