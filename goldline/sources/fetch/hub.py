"""Download one split of a dataset from the Hugging Face Hub.

The `datasets` library finds the split's files. JSON, CSV and Parquet files are downloaded as they are, for Goldline's
own readers, because `datasets` would guess their types. Anything else is loaded by `datasets` and saved as Parquet.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow.parquet as pq
from huggingface_hub import HfApi, hf_hub_download

from goldline.errors import InputError, TransientError, describe_outage, http_statuses
from goldline.files import file_lock
from goldline.locations.cache_entries import (
    find_intact_files,
    is_intact_hub_file,
    read_entry,
    record_files,
    write_entry,
)
from goldline.progress import Progress
from goldline.schemas.manifest import fingerprint
from goldline.schemas.recipe import Address
from goldline.sources.fetch.hub_viewer import HubFiles, describe_unread_configs, fetch_from_viewer, resolve_choice
from goldline.sources.fetch.selection import format_names, is_table_name
from goldline.sources.readers.csv import DELIMITERS
from goldline.sources.readers.entries import EmptyFileError
from goldline.sources.readers.options import ReadOptions, ignore_warning
from goldline.sources.readers.records import read_records
from goldline.sources.rewrite import rewrite

if TYPE_CHECKING:
    from datasets import DatasetBuilder

_HUB_URL = re.compile(r"hf://datasets/(?P<repository>\w[\w.-]*/\w[\w.-]*)/?")
_COMMIT_HASH = re.compile(r"[0-9a-f]{40}")
_PARSING_OPTIONS = (
    *("field", "names", "column_names", "skiprows", "columns", "filters", "header", "quoting", "quotechar"),
    *("escapechar", "comment", "encoding", "usecols", "nrows", "skipfooter"),
)
"""If a dataset's card sets one of these options, only `datasets` reads its files correctly."""
_BATCH_ROWS = 1000


def fetch_from_hub(source: Address, cache: Path, progress: Progress) -> HubFiles:
    """Download the split that `source` names. If the Hub's files can't be reached, use the dataset viewer instead."""
    url = _HUB_URL.fullmatch(source.path)
    if url is None:
        raise InputError(f"{source.path}: write a Hub dataset as hf://datasets/ORG/NAME, with `config` beside it.")
    repository = url["repository"]
    try:
        with _translate_hub_errors(source):
            commit = source.revision or ""
            if not _COMMIT_HASH.fullmatch(commit):
                commit = str(HfApi().dataset_info(repository, revision=source.revision, timeout=60).sha)
            return HubFiles(commit, _get_cached_split(repository, commit, source, cache, progress))
    except TransientError as error:
        if source.revision:
            raise TransientError(
                f"{error} The dataset viewer can't serve a pinned revision. Try again later."
            ) from None
        progress.warn(f"{error} Its rows were read from the dataset viewer, which guesses their types.")
        return fetch_from_viewer(repository, source, cache, progress)


@contextmanager
def _translate_hub_errors(source: Address) -> Iterator[None]:
    """Turn the errors of `datasets` and `huggingface_hub` into a `TransientError` or an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Both libraries let the errors of their many dependencies through.
        if outage := describe_outage(error):
            raise TransientError(f"{source.path}: the Hub's files can't be reached: {outage}.") from error
        if statuses := http_statuses(error):
            at_revision = f' at revision "{source.revision}"' if source.revision else ""
            raise InputError(
                f"{source.path}: the Hub does not serve this dataset{at_revision} ({statuses[0]}). "
                "Check the name, and set HF_TOKEN if it is private or gated."
            ) from error
        if isinstance(error, OSError) and error.errno:  # This is a local failure, such as a full disk.
            raise
        message = str(error).replace("BuilderConfig", "config")
        raise InputError(f"{source.path}: `datasets` can't load it. {message}") from error


def _get_cached_split(
    repository: str, commit: str, source: Address, cache: Path, progress: Progress
) -> dict[str, Path]:
    """Return the split's files by name. They are downloaded unless an earlier download is still intact."""
    key: list[object] = [repository, commit, source.config, source.from_split, source.limit]
    if source.limit and ReadOptions.of(source) != ReadOptions():  # The options decide which records are the first.
        key.append(asdict(ReadOptions.of(source)))
    folder = cache / "hub" / fingerprint(key)[:32]
    folder.mkdir(parents=True, exist_ok=True)
    index_path, warnings_path = folder / "index.json", folder / "warnings.json"
    with file_lock(folder / "lock"):
        files, warnings = find_intact_files(index_path), read_entry(warnings_path)
        if not files or warnings is None:
            with progress.bar(source.path, 1):
                builder = _load_builder(repository, commit, source)
                files = _download_split(builder, repository, commit, source, folder)
                warnings = _describe_unread_data(builder, repository, commit, source)
            write_entry(warnings_path, warnings)
            record_files(index_path, files)
    for warning in warnings:
        progress.warn(warning)
    return files


def _load_builder(repository: str, commit: str, source: Address) -> DatasetBuilder:
    import datasets

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    datasets.disable_progress_bars()
    return datasets.load_dataset_builder(f"hf://datasets/{repository}", source.config, revision=commit)


def _describe_unread_data(builder: DatasetBuilder, repository: str, commit: str, source: Address) -> list[str]:
    """Return warnings about data that `datasets` passes over by itself: other subsets, and files in no split."""
    if source.config:
        return []
    if len(builder.builder_configs) > 1:
        return [describe_unread_configs(source, builder.config.name, list(builder.builder_configs))]
    in_splits = {url.partition(f"@{commit}/")[2] for urls in builder.config.data_files.values() for url in urls}
    names = HfApi().list_repo_files(repository, repo_type="dataset", revision=commit)
    if unread := sorted(name for name in names if is_table_name(name) and name not in in_splits):
        return [f"{source.path}: skipped {format_names(unread)} (in none of its splits). To read one, give its URL."]
    return []


def _download_split(
    builder: DatasetBuilder, repository: str, commit: str, source: Address, folder: Path
) -> dict[str, Path]:
    """Download the split, or its first `source.limit` records, and return the files by their names in the ledger."""
    urls_by_split = {str(split): urls for split, urls in builder.config.data_files.items()}
    split = resolve_choice("from_split", source.from_split, list(urls_by_split), source)
    split_name = f"{repository}/{builder.config.name}/{split}"
    repository_url = f"hf://datasets/{repository}@{commit}/"
    all_in_repository = all(url.startswith(repository_url) for url in urls_by_split[split])
    if not (all_in_repository and _can_read_files_directly(builder, source.limit)):
        return {split_name: _save_as_parquet(builder, split, source.limit, folder / "rows.parquet")}

    files = {}
    remaining = source.limit
    for url in urls_by_split[split]:
        path_in_repository = url.removeprefix(repository_url)
        name = f"{split_name}/{path_in_repository}"
        path = _download_file(repository, path_in_repository, commit)
        files[name] = path
        if remaining is None:
            continue
        options = ReadOptions.of(source)
        try:
            record_count = sum(len(records.problems) for records in read_records(path, name, options, ignore_warning))
        except EmptyFileError:  # It is reported when the source is read.
            continue
        if record_count > remaining:
            files[name] = folder / "first"
            rewrite(path, [position < remaining for position in range(record_count)], files[name], options)
        remaining -= record_count
        if remaining <= 0:
            break
    return files


def _download_file(repository: str, name: str, commit: str) -> Path:
    """Return a file's path in the Hugging Face cache. That cache checks nothing, so a damaged copy is replaced here."""
    path = Path(hf_hub_download(repository, name, repo_type="dataset", revision=commit))
    if not is_intact_hub_file(path):
        hf_hub_download(repository, name, repo_type="dataset", revision=commit, force_download=True)
    return path


def _can_read_files_directly(builder: DatasetBuilder, limit: int | None) -> bool:
    """Return whether Goldline's own readers should read a dataset's files, instead of `datasets`."""
    config = builder.config
    defaults = type(config)()
    if any(getattr(config, option, None) != getattr(defaults, option, None) for option in _PARSING_OPTIONS):
        return False
    if getattr(config, "sep", ",") not in list(DELIMITERS):
        return False
    # With a limit, `datasets` is better for Parquet, because it downloads only the first rows of a large file.
    return builder.name in ("json", "csv") or (builder.name == "parquet" and not limit)


def _save_as_parquet(builder: DatasetBuilder, split: str, limit: int | None, path: Path) -> Path:
    """Stream a split's rows through `datasets` into a Parquet file, and return its path."""
    rows = builder.as_streaming_dataset(split)
    if limit:
        rows = rows.take(limit)
    batches = rows.with_format("arrow").iter(_BATCH_ROWS)
    first_batch = next(batches, None)
    if first_batch is None:
        raise InputError(f'{builder.repo_id}: the split "{split}" has no rows. Choose another with `from_split`.')
    with pq.ParquetWriter(path, first_batch.schema) as writer:
        for batch in chain([first_batch], batches):
            writer.write_table(batch)
    return path
