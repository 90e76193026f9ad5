"""Warn about what was found while reading a source's files. This runs on every build, from the cached summaries."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from goldline.progress import Progress
from goldline.schemas.recipe import Recipe
from goldline.sources.fetch.selection import format_names
from goldline.sources.fetch.skipped import warn_about_empty
from goldline.tasks.results import InputFile
from goldline.tasks.validate.split_column import describe_ignored_column
from goldline.tasks.validate.summaries import ChunkSummary

MAX_READER_WARNINGS = 5
"""How many of the readers' warnings are shown for one source, which may have thousands of files."""

SourceChunks: TypeAlias = Sequence[tuple[InputFile, ChunkSummary]]
"""The summary of each chunk of one source, with the chunk's file."""


def warn_about_source(chunks: SourceChunks, recipe: Recipe, progress: Progress) -> None:
    """Repeat the readers' warnings for one source, and warn about its empty files and its split column."""
    messages = [message for _, summary in chunks for message in summary.warnings]
    for message in messages[:MAX_READER_WARNINGS]:
        progress.warn(message)
    if len(messages) > MAX_READER_WARNINGS:
        names = _list_names(file for file, summary in chunks if summary.warnings)
        progress.warn(f"{format_names(names, 3)}: there are {len(messages) - MAX_READER_WARNINGS:,} more warnings.")

    with_records = {file.name for file, summary in chunks if summary.record_count}
    warn_about_empty(_list_names(file for file, _ in chunks if file.name not in with_records), progress)

    split_column = chunks[0][0].split_column
    if split_column is None:
        _warn_about_ignored_split_columns(chunks, recipe, progress)
    else:
        _warn_about_missing_split_values(chunks, split_column.name, progress)


def _warn_about_missing_split_values(chunks: SourceChunks, column: str, progress: Progress) -> None:
    if blank_count := sum(summary.blank_split_count for _, summary in chunks):
        names = _list_names(file for file, summary in chunks if summary.blank_split_count)
        progress.warn(
            f'{format_names(names, 3)}: the column "{column}" is blank in {blank_count:,} of the records, '
            'so they are split by hash, and may be trained on. Say where they go, as in `split_values: {"": train}`.'
        )
    if unknown_count := sum(summary.unknown_split_count for _, summary in chunks):
        names = _list_names(file for file, summary in chunks if summary.unknown_split_count)
        progress.warn(
            f"{format_names(names, 3)}: {unknown_count:,} of the records can't be read, and may be held out. Copies of "
            "such a record can't be found, and may be in train. Fix them; the ledger says what is wrong."
        )


def _warn_about_ignored_split_columns(chunks: SourceChunks, recipe: Recipe, progress: Progress) -> None:
    counts = defaultdict[str, Counter[str]](Counter)
    for _, summary in chunks:
        for column, chunk_counts in summary.split_name_counts.items():
            counts[column].update(chunk_counts)
    first_file = chunks[0][0]
    conditions = " ".join(filter(None, [recipe.where, recipe.sources[first_file.source_number].where]))
    for column, column_counts in counts.items():
        # A recipe or a source that filters by the column, as with `where: split = 'train'`, does not ignore it.
        if re.search(rf"(?<!\w){re.escape(column)}_*(?!\w)", conditions, re.IGNORECASE):
            continue
        names = _list_names(file for file, summary in chunks if column in summary.split_name_counts)
        if message := describe_ignored_column(column, column_counts, first_file.pinned, names):
            progress.warn(message)


def _list_names(files: Iterable[InputFile]) -> list[str]:
    """Return each file's name once, in order. A file occurs once for each of its chunks."""
    return list(dict.fromkeys(file.name for file in files))
