"""A split of a dataset on the Hugging Face Hub, as files on this machine.

`datasets` finds the split's files. JSON, CSV and Parquet are then read by Goldline's own readers, since `datasets`
would guess their types; any other format is loaded by `datasets` and saved as Parquet.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow.parquet as pq
from huggingface_hub import HfApi, hf_hub_download

from goldline.errors import InputError, TransientError, describe_outage, http_statuses
from goldline.files import file_lock
from goldline.progress import Progress
from goldline.schemas.manifest import fingerprint
from goldline.schemas.recipe import Address
from goldline.sources.fetch import hub_viewer
from goldline.sources.readers.csv import SEPARATORS
from goldline.sources.readers.records import read_records
from goldline.sources.rewrite import rewrite

if TYPE_CHECKING:
    from datasets import DatasetBuilder

_ADDRESS = re.compile(r"hf://datasets/(\w[\w.-]*/\w[\w.-]*)/?")
_OWN_PARSING = (
    *("field", "names", "column_names", "skiprows", "columns", "filters", "header", "quoting", "quotechar"),
    *("escapechar", "comment", "encoding", "usecols", "nrows", "skipfooter"),
)
"""Settings of a dataset's card under which its files mean something else than they say."""
_BATCH_ROWS = 1000


def fetch(source: Address, cache: Path, progress: Progress) -> tuple[str | None, dict[str, Path]]:
    """The commit, and the files by their names in the ledger."""
    if not (address := _ADDRESS.fullmatch(source.path)):
        raise InputError(f"{source.path}: write a Hub dataset as hf://datasets/ORG/NAME, with `config` beside it.")
    repository = address[1]
    try:
        with _explained(source):
            commit = source.revision or ""
            if not re.fullmatch("[0-9a-f]{40}", commit):
                commit = str(HfApi().dataset_info(repository, revision=source.revision, timeout=60).sha)
            return commit, _files_at(commit, repository, source, cache, progress)
    except TransientError as error:
        if source.revision:
            raise TransientError(
                f"{error} The dataset viewer can't serve a pinned revision. Try again later."
            ) from None
        progress.log(f"{error} Reading its rows from the dataset viewer.")
        return hub_viewer.fetch(repository, source, cache, progress)


@contextmanager
def _explained(source: Address) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The two libraries raise whatever lies below them.
        if cause := describe_outage(error):
            raise TransientError(f"{source.path}: the Hub's files can't be reached: {cause}.") from error
        if statuses := http_statuses(error):
            at = f' at revision "{source.revision}"' if source.revision else ""
            raise InputError(
                f"{source.path}: the Hub does not serve this dataset{at} ({statuses[0]}). "
                "Check the name, and set HF_TOKEN if it is private or gated."
            ) from error
        if isinstance(error, OSError) and error.errno:
            raise
        raise InputError(
            f"{source.path}: `datasets` can't load it. {str(error).replace('BuilderConfig', 'config')}"
        ) from error


def _files_at(commit: str, repository: str, source: Address, cache: Path, progress: Progress) -> dict[str, Path]:
    folder = cache / "hub" / fingerprint([repository, commit, source.config, source.from_split, source.limit])[:32]
    folder.mkdir(parents=True, exist_ok=True)
    index = folder / "index.json"
    with file_lock(folder / "lock"):
        files = {name: folder / path for name, path in json.loads(index.read_bytes())} if index.is_file() else {}
        if not files or not all(path.is_file() for path in files.values()):
            with progress.bar(source.path, 1):
                files = _load(commit, repository, source, folder)
            (folder / "draft").write_text(json.dumps([(name, str(path.absolute())) for name, path in files.items()]))
            (folder / "draft").replace(index)
    return files


def _load(commit: str, repository: str, source: Address, folder: Path) -> dict[str, Path]:
    import datasets

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    datasets.disable_progress_bars()
    builder = datasets.load_dataset_builder(f"hf://datasets/{repository}", source.config, revision=commit)
    by_split = {str(split): addresses for split, addresses in builder.config.data_files.items()}
    split = hub_viewer.choose("from_split", source.from_split, list(by_split), source)
    name, prefix = f"{repository}/{builder.config.name}/{split}", f"hf://datasets/{repository}@{commit}/"
    usual = type(builder.config)()
    plain = all(getattr(builder.config, key, None) == getattr(usual, key, None) for key in _OWN_PARSING)
    plain = plain and getattr(builder.config, "sep", ",") in list(SEPARATORS)
    # Of a large Parquet file, `datasets` can fetch only the first rows.
    readable = builder.name in ("json", "csv") or (builder.name == "parquet" and not source.limit)
    if not (plain and readable and all(address.startswith(prefix) for address in by_split[split])):
        return {name: _save(builder, split, source.limit, folder / "rows.parquet")}
    files, wanted = {}, source.limit
    for inside in (address.removeprefix(prefix) for address in by_split[split]):
        path = Path(hf_hub_download(repository, inside, repo_type="dataset", revision=commit))
        files[f"{name}/{inside}"] = path
        if wanted is not None:
            count = sum(len(records.problems) for records in read_records(path))
            if count > wanted:
                files[f"{name}/{inside}"] = folder / "first"
                rewrite(path, [position < wanted for position in range(count)], folder / "first")
            if (wanted := wanted - count) <= 0:
                break
    return files


def _save(builder: DatasetBuilder, split: str, limit: int | None, path: Path) -> Path:
    rows = builder.as_streaming_dataset(split)
    batches = (rows.take(limit) if limit else rows).with_format("arrow").iter(_BATCH_ROWS)
    if (first := next(batches, None)) is None:
        raise InputError(f'{builder.repo_id}: the split "{split}" has no rows. Choose another with `from_split`.')
    with pq.ParquetWriter(path, first.schema) as writer:
        for batch in chain([first], batches):
            writer.write_table(batch)
    return path
