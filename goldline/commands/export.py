"""Export a published dataset in the format of another trainer."""

import json
import math
import shutil
import struct
import tempfile
from collections.abc import Callable
from contextlib import chdir, closing, suppress
from itertools import chain, repeat
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from goldline.commands.card import render_card
from goldline.commands.export_chats import TRL_FORMATS, has_prompts, list_message_fields
from goldline.errors import InputError, format_count, suggest
from goldline.files import temporary_path
from goldline.gold.clock import SANDBOX_TIME
from goldline.gold.databases import copy_standalone
from goldline.gold.engines.scripts import Script, ScriptError
from goldline.loaders.prompts import prompt_table
from goldline.schemas.manifest import SPLITS, STREAM
from goldline.schemas.tables import REJECTED
from goldline.scoring.sandboxes import get_now, list_server_databases, read_scripts
from goldline.sources.readers.options import Warn, log_warning
from goldline.store.dataset import Dataset
from goldline.store.layout import VERSIONS_FOLDER

_MEGATRON_MAGIC = b"MMIDIDX\0\0"
_MEGATRON_VERSION = 1
_MEGATRON_TYPES = {2: (8, "<u2"), 4: (4, "<i4")}
"""Megatron's type code and the NumPy dtype, by the bytes in a token id. Megatron has no unsigned 32-bit type."""
_NANOGPT_FILES = {"train": "train.bin", "validation": "val.bin", "test": "test.bin"}
_VERL_REWARD_MODULE = '''"""The reward for verl: set `custom_reward_function.path` to this file.

Goldline must be installed, and any `databases` folder must stay next to this file.
"""

from pathlib import Path

from goldline import SqlReward

reward = SqlReward({databases}, {limits}, now={now!r})


def compute_score(data_source, solution_str, ground_truth, extra_info, **_):
    return reward.score(solution_str, extra_info["database"], ground_truth)
'''


def export(dataset: Dataset, format_name: str, out: Path, warn: Warn = log_warning) -> list[Path]:
    """Write the dataset, its tokenizer, manifest and card to the new folder `out`, and return that folder's contents.

    The folder is written under a temporary name and then renamed, so a failed export leaves nothing behind.
    """
    names = [*FORMATS, *TRL_FORMATS]
    if format_name not in names:
        raise InputError(f'There is no export format "{format_name}". {suggest(format_name, names)}')
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} already exists and is not an empty folder. Name a new or empty folder.")
    draft = temporary_path(out.resolve())
    try:
        draft.mkdir(parents=True)
    except OSError as error:
        raise InputError(f"{out} can't be written ({error.strerror}). Name another folder.") from None
    try:
        if format_name in TRL_FORMATS:
            TRL_FORMATS[format_name].write(dataset, draft, warn)
        else:
            FORMATS[format_name](dataset, draft)
        dataset.save_tokenizer(draft / "tokenizer")
        _write_description(dataset, draft)
        draft.replace(out.resolve())
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    if format_name == "jsonl" and (count := dataset.manifest.notes.get("undesirable")):
        warn(
            f"The files have {format_count(count, 'row')} with a false label, which a trainer that ignores labels "
            "would learn. For SFTTrainer, export to `trl-sft`."
        )
    return sorted(out.iterdir())


def _write_description(dataset: Dataset, folder: Path) -> None:
    """Write the manifest, the provenance and the dataset card beside the data that is already in the folder."""
    dataset.home.version_file(VERSIONS_FOLDER, dataset.version).download(folder / "manifest.json")
    provenance = dataset.provenance()
    if provenance:
        (folder / "provenance.json").write_text(provenance.to_json())
    loadable = {path.stem: path.name for path in folder.iterdir() if path.suffix in (".jsonl", ".parquet")}
    data_files = {split: loadable[split] for split in SPLITS if split in loadable}
    (folder / "README.md").write_text(render_card(dataset.manifest, provenance, data_files), encoding="utf-8")


def _nonempty_splits(dataset: Dataset) -> list[str]:
    return [split for split in SPLITS if dataset.manifest.rows[split]]


def _write_token_stream(dataset: Dataset, split: str, dtype: str, path: Path) -> None:
    """Write all of a split's token ids to one binary file that has no header."""
    if dataset.manifest.layout != STREAM:
        raise InputError(
            f"{dataset.address}: this format has no loss mask, so the model would be trained on the prompts too. "
            "Export to `datasets`, which has labels."
        )
    with path.open("wb") as file:
        for token_file in dataset.paths("tokens", split):
            np.load(token_file).astype(dtype, copy=False).tofile(file)


def _write_megatron(dataset: Dataset, folder: Path) -> None:
    """Write a `.bin` and an `.idx` file for each split, as Megatron's `IndexedDataset` reads them."""
    for split in _nonempty_splits(dataset):
        bytes_per_token = dataset.tokens(split).dtype.itemsize
        type_code, dtype = _MEGATRON_TYPES[bytes_per_token]
        offsets = dataset.offsets(split)
        documents = len(offsets) - 1
        _write_token_stream(dataset, split, dtype, folder / f"{split}.bin")
        # After its header, the index has each sequence's length, each sequence's byte offset, and the sequence at
        # which each document starts. Here every document is one sequence.
        with (folder / f"{split}.idx").open("wb") as index:
            index.write(_MEGATRON_MAGIC + struct.pack("<QBQQ", _MEGATRON_VERSION, type_code, documents, documents + 1))
            np.diff(offsets).astype("<i4").tofile(index)
            (offsets[:-1] * bytes_per_token).astype("<i8").tofile(index)
            np.arange(documents + 1, dtype="<i8").tofile(index)


def _write_nanogpt(dataset: Dataset, folder: Path) -> None:
    """Write each split as a stream of 16-bit token ids."""
    vocab_size = dataset.manifest.tokenizer.vocab_size
    if vocab_size > 2**16:
        raise InputError(
            f"{dataset.address}: nanoGPT's 16-bit token ids can't hold this vocabulary of {vocab_size:,} tokens. "
            "Export to `megatron`, or build with a smaller tokenizer."
        )
    for split in _nonempty_splits(dataset):
        _write_token_stream(dataset, split, "<u2", folder / _NANOGPT_FILES[split])
    (folder / "meta.json").write_text(json.dumps({"vocab_size": vocab_size, "version": dataset.version}) + "\n")


def _write_datasets(dataset: Dataset, folder: Path) -> None:
    """Write the rows and their token ids as a folder for `datasets.load_from_disk`."""
    import datasets

    datasets.disable_progress_bars()
    splits = {}
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
        # Each split goes through a file that `datasets` memory-maps, so it never has to fit in memory.
        for split in _nonempty_splits(dataset):
            if not len(dataset.tokens(split)):  # Its rows are all labelled false, and `datasets` can't load no rows.
                continue
            path = str(Path(scratch, split))
            tables = (_drop_rejected_tokens(table) for table in dataset.rows_with_ids(split))
            first = next(tables)
            with pa.ipc.new_stream(path, first.schema) as writer:
                for table in chain([first], tables):
                    writer.write_table(table)
            splits[split] = datasets.Dataset.from_file(path)
        # The path is relative because fsspec would read `::` or `://` in the folder's name as a protocol.
        with chdir(folder):
            datasets.DatasetDict(splits).save_to_disk(".")


def _write_jsonl(dataset: Dataset, folder: Path) -> None:
    """Write each split's rows, without their tokens, as JSON Lines. A chat also gets `messages`."""
    is_chat = dataset.manifest.kind == "traces"
    with_prompts = is_chat and has_prompts(dataset)
    for split in _nonempty_splits(dataset):
        with (folder / f"{split}.jsonl").open("w", encoding="utf-8") as file:
            for path in dataset.paths("rows", split):
                rows = _drop_rejected_tokens(pq.ParquetFile(path).read().drop_columns(["targets", "record_hash"]))
                added = list_message_fields(rows, with_prompts) if is_chat else repeat({}, len(rows))
                for row, fields in zip(rows.to_pylist(), added, strict=True):
                    record = {name: _to_json_value(value) for name, value in row.items()} | fields
                    file.write(json.dumps(record, ensure_ascii=False) + "\n")


def _drop_rejected_tokens(rows: pa.Table) -> pa.Table:
    """Leave out the tokens of pairs' rejected answers. A user's column of that name is not a list."""
    return rows.select(
        [field.name for field in rows.schema if field.name != REJECTED or not pa.types.is_list(field.type)]
    )


def _to_json_value(value: object) -> object:
    """Turn infinity and NaN into text, because JSON has neither."""
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _write_verl(dataset: Dataset, folder: Path) -> None:
    """Write an SQL dataset's prompts as verl's Parquet files, with the databases and a reward function."""
    for split in _nonempty_splits(dataset):
        records = [
            {
                "data_source": f"goldline/{dataset.name}",
                "prompt": row["prompt"],
                "ability": "sql",
                "reward_model": {"style": "rule", "ground_truth": row["gold"]},
                "extra_info": {"split": split, "index": index, "row_id": row["row_id"], "database": row["database"]},
            }
            for index, row in enumerate(prompt_table(dataset, split).to_pylist())
        ]
        pq.write_table(pa.Table.from_pylist(records), folder / f"{split}.parquet")
    if on_servers := list_server_databases(dataset):
        databases = repr([database.reference for database in on_servers])
    else:
        databases = 'Path(__file__).parent / "databases"'
        for file in dataset.manifest.find_files("database"):
            copy_standalone(dataset.path(file), folder / "databases" / f"{file.label}.sqlite")
        _write_script_databases(dataset, folder / "databases")
    limits = {name: int(value) for name, value in dataset.settings("sql")["limits"].items()}
    now = dataset.settings("sql").get("now")
    module = _VERL_REWARD_MODULE.format(databases=databases, limits=json.dumps(limits), now=now)
    (folder / "reward.py").write_text(module, encoding="utf-8")


def _write_script_databases(dataset: Dataset, folder: Path) -> None:
    """Write the database of each script as a SQLite file. A broken script has none, and its rows were dropped."""
    folder.mkdir(exist_ok=True)
    for name, text in read_scripts(dataset).items():
        with suppress(ScriptError), closing(Script(text).run(get_now(dataset) or SANDBOX_TIME)) as connection:
            (folder / f"{name}.sqlite").write_bytes(connection.serialize())


FORMATS: dict[str, Callable[[Dataset, Path], None]] = {
    "megatron": _write_megatron,
    "nanogpt": _write_nanogpt,
    "datasets": _write_datasets,
    "jsonl": _write_jsonl,
    "verl": _write_verl,
}
