"""The download stage: turn the recipe's sources into files on this machine, each with a hash of its content."""

import os
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from goldline.engine.cache import LocalCache
from goldline.errors import InputError
from goldline.progress import SILENT, Progress
from goldline.schemas.nested import find_leaves
from goldline.schemas.recipe import Source
from goldline.schemas.train import HELD_OUT
from goldline.sources.chunks.chunk import Chunk, Document, DocumentBatch, WholeFile
from goldline.sources.fetch.locate import Listing, SourceFile, is_remote, list_source
from goldline.sources.fetch.selection import format_names, get_format_suffix, guess_split, is_database, is_web_file
from goldline.sources.fetch.skipped import SkippedFile, warn_about_skipped
from goldline.sources.readers.html import list_library_versions
from goldline.tasks.decontaminate import check_benchmark_paths
from goldline.tasks.plan import Plan
from goldline.tasks.results import DownloadedSources, InputFile, SplitColumn


def download(plan: Plan, progress: Progress) -> DownloadedSources:
    """Find, fetch and unpack every source, and return its data files under names that are unique."""
    files = []
    listings = []
    source_numbers: dict[tuple[Path, str | None], int] = {}
    for number, source in enumerate(plan.recipe.sources):
        with plan.locations.error_context("sources", number):
            listing = list_source(source, plan.locations.folder, plan.cache.root, progress, plan.kind.reads_documents)
            for located in listing.files:
                for file in located.documents or [located]:
                    first_number = source_numbers.setdefault((file.path.resolve(), _get_table_name(source)), number)
                    if first_number != number:
                        where = plan.locations.line_of("sources", first_number)
                        name = source.name or file.name
                        raise InputError(f"{name} is also in the source at {where}. Name each file once.")
                files.append(_make_input_file(located, number, plan))
        listings.append(listing)
        _warn_about_held_out_names(source, listing, progress)
    paths_read = {path for path, _ in source_numbers}
    for listing in listings:
        if listing.skipped:
            warn_about_skipped(listing.name, _list_unused_files(listing, paths_read, plan), progress)
    return DownloadedSources(_with_unique_names(_with_table_names(files, plan), plan))


def check_local_paths(plan: Plan) -> int:
    """Fail at once if a local file is missing, and return the size of the local sources. Nothing is downloaded."""
    total_size = 0
    for number, source in enumerate(plan.recipe.sources):
        if is_remote(source.path):
            continue
        with plan.locations.error_context("sources", number):
            listing = list_source(source, plan.locations.folder, plan.cache.root, SILENT, plan.kind.reads_documents)
        paths = [file.path for entry in listing.files for file in entry.documents or [entry]]
        total_size += sum(path.stat().st_size for path in paths if path.exists())
    plan.kind.check_paths(plan.cache.root)
    check_benchmark_paths(plan)
    return total_size


def _make_input_file(located: SourceFile, source_number: int, plan: Plan) -> InputFile:
    source = plan.recipe.sources[source_number]
    options = located.options
    if source.name:  # The name of an in-memory table says nothing about the format that it was written in.
        options = replace(options, suffix=located.path.suffix)
    is_web = any(is_web_file(file.name) for file in located.documents or [located])
    return InputFile(
        name=source.name or located.name,
        content=_hash_content(located, plan.cache),
        source_number=source_number,
        pinned=source.split,
        columns=source.columns,
        revision=located.revision,
        options=options,
        split_column=SplitColumn(source.split_column, source.split_values) if source.split_column else None,
        libraries=list_library_versions(options) if is_web else (),
    )


def _get_table_name(source: Source) -> str | None:
    """Return which of a file's tables a source reads, if it chooses a sheet or a key."""
    return source.sheet or source.records_key


def _warn_about_held_out_names(source: Source, listing: Listing, progress: Progress) -> None:
    """Warn if a source is split by hash, though the names of its files or of its Hub split say that it is held out."""
    if source.split or source.split_column:
        return
    if source.on_hub:
        held_out = [source.from_split] if source.from_split and guess_split(source.from_split) in HELD_OUT else []
    else:
        # "blood test.txt" is not a test split, so for documents only the names of their folders count.
        folders = {document.name.rpartition("/")[0] for document in listing.files[0].documents}
        names = sorted(folders) or [file.name for file in listing.files]
        held_out = [name for name in names if guess_split(name) in HELD_OUT]
        if len(held_out) == len(names):  # The user has chosen to train on exactly these.
            return
    if held_out:
        progress.warn(
            f"{listing.name}: most rows of {format_names(held_out)} will be trained on, because the source is split "
            "by hash. To hold them out, list them as a source with `split: test` or `split: validation`."
        )


def _list_unused_files(listing: Listing, paths_read: Collection[Path], plan: Plan) -> list[SkippedFile]:
    """Return the skipped files that the recipe makes no other use of, as a source, a database or a tokenizer."""
    settings = [plan.recipe.model_dump(exclude={"name", "kind", "sources"}), plan.kind.settings.model_dump()]
    # Any text in the recipe may be a path, or a path and the name of something in it, as in checks.py:schema.
    texts = {
        part for leaf in find_leaves(settings) if isinstance(leaf, str) for part in (leaf, leaf.rpartition(":")[0])
    }
    named = [plan.locations.folder / text for text in (*texts, Path(plan.locations.file).name) if text]
    first_file = (listing.files[0].documents or listing.files)[0]
    own_folders = set(first_file.path.resolve().parents)
    # Unlike Path.exists, this answers False for a text that is too long to be a path, such as a template.
    used = {path.resolve() for path in named if os.path.exists(path)} - own_folders  # noqa: PTH110
    unused = []
    for file in listing.skipped:
        path = file.path.resolve()
        is_attachment = plan.kind.attachment_field is not None and is_database(file.name)
        if not is_attachment and path not in paths_read and used.isdisjoint([path, *path.parents]):
            unused.append(file)
    return unused


def _hash_content(located: SourceFile, cache: LocalCache) -> Chunk:
    if not located.documents:
        return WholeFile(located.path, cache.digest(located.path), located.path.stat().st_size)
    return DocumentBatch(
        [
            Document(file.name, file.path, cache.digest(file.path), file.path.stat().st_size)
            for file in located.documents
        ]
    )


def _with_table_names(files: list[InputFile], plan: Plan) -> list[InputFile]:
    """Add the sheet or the key to the name of a file that is read several times, as in `data.xlsx/train`."""
    counts = Counter((file.name, file.content.digest) for file in files)
    named = []
    for file in files:
        table = _get_table_name(plan.recipe.sources[file.source_number])
        if table and counts[file.name, file.content.digest] > 1:
            options = replace(file.options, suffix=get_format_suffix(file.name))
            file = replace(file, name=f"{file.name}/{table}", options=options)
        named.append(file)
    return named


def _with_unique_names(files: list[InputFile], plan: Plan) -> list[InputFile]:
    """Put parent folders in front of the files that share a name, until all names differ."""
    parents = [_parent_folders(file, plan.recipe.sources[file.source_number]) for file in files]
    while repeated := {name for name, count in Counter(file.name for file in files).items() if count > 1}:
        extendable = [index for index, file in enumerate(files) if file.name in repeated and parents[index]]
        if not extendable:
            raise InputError(f"{plan.locations.line_of('sources')}: two files are called {min(repeated)}. Rename one.")
        for index in extendable:
            files[index] = replace(files[index], name=f"{parents[index].pop()}/{files[index].name}")
    return files


def _parent_folders(file: InputFile, source: Source) -> list[str]:
    """Return the folders above a file as the recipe writes them, so that they are the same on every machine."""
    if source.name:
        return []
    written = PurePosixPath(urlsplit(source.path).path if is_remote(source.path) else source.path)
    parts = [part for part in written.parts if part not in ("/", "..") and not set(part) & set("*?[")]
    return parts[:-1] if parts[-1:] == [file.name] else parts
