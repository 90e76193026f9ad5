"""A published dataset in other trainers' formats."""

import contextlib
import json
import math
import shutil
import struct
import tempfile
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from goldline.errors import InputError, suggest
from goldline.files import temporary_path
from goldline.gold.databases import copy_standalone
from goldline.loaders.prompts import prompt_table
from goldline.schemas.manifest import SPLITS, STREAM
from goldline.store.dataset import Dataset

_MEGATRON_MAGIC, _MEGATRON_VERSION = b"MMIDIDX\0\0", 1
_MEGATRON_TYPES = {2: (8, "<u2"), 4: (4, "<i4")}
"""Its code and type for ids, by their width. It has no unsigned type of four bytes."""
_NANOGPT_NAMES = {"train": "train", "validation": "val", "test": "test"}
_VERL_REWARD = '''"""For verl's `custom_reward_function.path`. It needs Goldline, and the databases beside it."""

from pathlib import Path

from goldline import SqlReward

reward = SqlReward(Path(__file__).parent / "databases", {limits})


def compute_score(data_source, solution_str, ground_truth, extra_info, **_):
    return reward.score(solution_str, extra_info["database"], ground_truth)
'''


def export(dataset: Dataset, form: str, out: Path) -> list[Path]:
    """Write a new folder, whole or not at all. Returns what it holds."""
    if form not in FORMATS:
        raise InputError(f'There is no format "{form}". {suggest(form, FORMATS)}')
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out}: there is something here already. Name a new or empty folder.")
    draft = temporary_path(out.resolve())
    try:
        try:
            draft.mkdir(parents=True)
        except OSError as error:
            raise InputError(f"{out}: can't be written ({error.strerror}). Name another folder.") from None
        FORMATS[form](dataset, draft)
        dataset.save_tokenizer(draft / "tokenizer")
        draft.replace(out.resolve())
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return sorted(out.iterdir())


def _splits(dataset: Dataset) -> Iterator[str]:
    return (split for split in SPLITS if dataset.manifest.rows[split])


def _write_stream(dataset: Dataset, split: str, dtype: str, path: Path) -> None:
    if dataset.manifest.layout != STREAM:
        raise InputError(
            f"{dataset.address}: this format can't say which tokens are targets, so a model would learn the prompts "
            "too. Export to `datasets`, which has labels."
        )
    with path.open("wb") as file:
        for part in dataset.paths("tokens", split):
            np.load(part).astype(dtype, copy=False).tofile(file)


def _megatron(dataset: Dataset, folder: Path) -> None:
    """Each document is one sequence."""
    for split in _splits(dataset):
        width, offsets = dataset.tokens(split).dtype.itemsize, dataset.offsets(split)
        (code, dtype), count = _MEGATRON_TYPES[width], len(offsets) - 1
        _write_stream(dataset, split, dtype, folder / f"{split}.bin")
        with (folder / f"{split}.idx").open("wb") as index:
            index.write(_MEGATRON_MAGIC + struct.pack("<QBQQ", _MEGATRON_VERSION, code, count, count + 1))
            np.diff(offsets).astype("<i4").tofile(index)
            (offsets[:-1] * width).astype("<i8").tofile(index)
            np.arange(count + 1, dtype="<i8").tofile(index)


def _nanogpt(dataset: Dataset, folder: Path) -> None:
    size = dataset.manifest.tokenizer.vocab_size
    if size > 1 << 16:
        raise InputError(
            f"{dataset.address}: nanoGPT reads ids of 16 bits, and this tokenizer has {size:,}. "
            "Export to `megatron`, or build with a smaller tokenizer."
        )
    for split in _splits(dataset):
        _write_stream(dataset, split, "<u2", folder / f"{_NANOGPT_NAMES[split]}.bin")
    (folder / "meta.json").write_text(json.dumps({"vocab_size": size, "version": dataset.version}) + "\n")


def _datasets(dataset: Dataset, folder: Path) -> None:
    import datasets

    datasets.disable_progress_bars()
    splits = {}
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
        # Through a file, which `datasets` maps, so that no split is ever in memory.
        for split in _splits(dataset):
            path, tables = str(Path(scratch, split)), dataset.with_ids(split)
            first = next(tables)
            with pa.ipc.new_stream(path, first.schema) as writer:
                for table in chain([first], tables):
                    writer.write_table(table)
            splits[split] = datasets.Dataset.from_file(path)
        # fsspec would take `::` or `://` in the folder's name for a protocol.
        with contextlib.chdir(folder):
            datasets.DatasetDict(splits).save_to_disk(".")


def _jsonl(dataset: Dataset, folder: Path) -> None:
    for split in _splits(dataset):
        with (folder / f"{split}.jsonl").open("w", encoding="utf-8") as file:
            for path in dataset.paths("rows", split):
                for row in pq.ParquetFile(path).read().drop_columns(["targets", "record_hash"]).to_pylist():
                    file.write(json.dumps({name: _finite(one) for name, one in row.items()}, ensure_ascii=False) + "\n")


def _finite(value: object) -> object:
    """JSON has no infinity."""
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _verl(dataset: Dataset, folder: Path) -> None:
    for split in _splits(dataset):
        records = [
            {
                "data_source": f"goldline/{dataset.name}",
                "prompt": row["prompt"],
                "ability": "sql",
                "reward_model": {"style": "rule", "ground_truth": row["gold"]},
                "extra_info": {"split": split, "index": number, "row_id": row["row_id"], "database": row["database"]},
            }
            for number, row in enumerate(prompt_table(dataset, split).to_pylist())
        ]
        pq.write_table(pa.Table.from_pylist(records), folder / f"{split}.parquet")
    for file in dataset.manifest.stored("database"):
        copy_standalone(dataset.path(file), folder / "databases" / f"{file.label}.sqlite")
    limits = {name: int(value) for name, value in dataset.settings("sql")["limits"].items()}
    (folder / "reward.py").write_text(_VERL_REWARD.format(limits=json.dumps(limits)))


FORMATS: dict[str, Callable[[Dataset, Path], None]] = {
    "megatron": _megatron,
    "nanogpt": _nanogpt,
    "datasets": _datasets,
    "jsonl": _jsonl,
    "verl": _verl,
}
