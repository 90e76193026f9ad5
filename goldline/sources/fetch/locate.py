"""Resolve an address in a recipe to local data files, downloading and unpacking them if necessary.

An address is a file, folder, glob or archive, on disk or in a bucket; an http(s) URL; or a Hub dataset. The modules
for remote addresses are imported only when they are needed, because their libraries are slow to load.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

from goldline.errors import InputError
from goldline.progress import SILENT, Progress
from goldline.schemas.recipe import Address
from goldline.sources.fetch import archives, local
from goldline.sources.fetch.selection import (
    DOCUMENT_SUFFIXES,
    ONE_RECORD_A_LINE_SUFFIX,
    PAGE_SUFFIXES,
    WORKBOOK_SUFFIXES,
    format_names,
    get_format_suffix,
    is_table_name,
    select_data_files,
    select_documents,
    select_pages,
)
from goldline.sources.fetch.skipped import SkippedFile, warn_about_skipped
from goldline.sources.readers.options import DEFAULT_OPTIONS, ReadOptions, ignore_warning

_SCHEME = re.compile(r"([a-z][a-z0-9+]+)://", re.IGNORECASE)
_DATABASE_SUFFIXES = (".sqlite", ".sqlite3", ".db")


@dataclass(frozen=True)
class SourceFile:
    """A local data file, or a set of documents that is read as if it were one file."""

    name: str
    """The name in the ledger, which is the same on every machine.

    It is the file's base name, or its path within its folder, its archive or the root of its glob.
    """
    path: Path
    """The file. For a set of documents, it is what holds them: a folder, an archive or the only document."""
    documents: tuple["SourceFile", ...] = ()
    """The plain text files that become one record each, if this is a set of documents."""
    revision: str | None = None
    """The commit, if the file comes from the Hub."""
    options: ReadOptions = DEFAULT_OPTIONS
    """How to read it."""


@dataclass(frozen=True)
class Listing:
    """The files at one address."""

    name: str
    """What messages call the address. It is the same on every machine."""
    files: list[SourceFile]
    """The data files, sorted by name."""
    skipped: list[SkippedFile]


def is_remote(address: str) -> bool:
    """Return whether an address is a URL, as opposed to a local path."""
    return _SCHEME.match(address) is not None


def locate_source(
    source: Address, base: Path, cache: Path, progress: Progress, reads_documents: bool
) -> list[SourceFile]:
    """Return the data files of one of a recipe's sources, and warn about the files that are skipped."""
    listing = list_source(source, base, cache, progress, reads_documents)
    warn_about_skipped(listing.name, listing.skipped, progress)
    return listing.files


def locate(
    address: str,
    base: Path,
    cache: Path,
    sha256: str | None = None,
    progress: Progress = SILENT,
    reads_documents: bool = False,
) -> list[SourceFile]:
    """Return the data files at an address that is not on the Hub, as `locate_source` does for a source."""
    return locate_source(Address.model_construct(path=address, sha256=sha256), base, cache, progress, reads_documents)


def list_source(source: Address, base: Path, cache: Path, progress: Progress, reads_documents: bool) -> Listing:
    """Find a source's files, and sort them into data files and others.

    A relative path is resolved against `base`, and downloads and unpacked archives are kept in `cache`. With
    `reads_documents`, plain text files are documents, and all of them together are returned as one `SourceFile`.
    """
    options = ReadOptions.of(source)
    if source.on_hub:
        return _list_hub_files(source, cache, progress, options)
    address, sha256 = source.path, source.sha256
    local_address, base = _mirror_if_s3(address, base, cache, progress)
    if not is_remote(local_address) and local.is_glob(local_address, base):
        local.reject_sha256(local_address, sha256)
        root = SourceFile(address, base)
        files = local.expand_glob(local_address, base)
    else:
        root = _resolve(local_address, base, cache, sha256, progress)
        if root.path.is_dir():
            root = SourceFile(address, root.path)
            files = dict(local.walk(root.path))
        elif archives.is_archive(root.path, root.name):
            files = dict(local.walk(archives.unpack(root.path, root.name, cache)))
        elif reads_documents and get_format_suffix(root.name) in DOCUMENT_SUFFIXES + PAGE_SUFFIXES:
            files = {root.name: root.path}
        else:
            return Listing(root.name, [replace(root, options=options)], [])
    if not reads_documents:
        return _list_data_files(root.name, files, cache, options)
    if pages := select_pages(files, options.extractor is not None):
        return _list_pages(root, files, pages, cache, options)
    return _list_documents(root, files, options) or _list_data_files(root.name, files, cache, options)


def _list_hub_files(source: Address, cache: Path, progress: Progress, options: ReadOptions) -> Listing:
    from goldline.sources.fetch.hub import fetch_from_hub

    commit, paths = fetch_from_hub(source, cache, progress)
    files = []
    for name, path in paths.items():
        # The rows from the dataset viewer are named after their split, and so have no extension.
        suffix = ONE_RECORD_A_LINE_SUFFIX if path.suffix == ONE_RECORD_A_LINE_SUFFIX else None
        files.append(SourceFile(name, path, revision=commit, options=replace(options, suffix=suffix)))
    return Listing(source.path, files, [])


def locate_folder(
    address: str, base: Path, cache: Path, sha256: str | None = None, progress: Progress = SILENT
) -> Path:
    """Return the local folder of databases at an address, or the file there if it is not an archive.

    An archive is unpacked, and folders in it that only wrap one other folder are skipped.
    """
    local_address, base = _mirror_if_s3(address, base, cache, progress)
    root = _resolve(local_address, base, cache, sha256, progress)
    if root.path.is_dir() or not archives.is_archive(root.path, root.name):
        return root.path
    folder = archives.unpack(root.path, root.name, cache)
    while True:
        children = [path for path in folder.iterdir() if path.is_dir() or path.suffix.lower() in _DATABASE_SUFFIXES]
        if len(children) != 1 or not children[0].is_dir():
            return folder
        folder = children[0]


def _mirror_if_s3(address: str, base: Path, cache: Path, progress: Progress) -> tuple[str, Path]:
    """Mirror an s3:// address, and return the address and base of the mirror. Return any other address unchanged."""
    if not address.lower().startswith("s3://"):
        return address, base
    from goldline.sources.fetch.s3 import mirror

    return mirror(address, cache, progress)


def _normalize_sha256(sha256: str) -> str:
    sha256 = sha256.strip().lower().removeprefix("sha256:")
    if not re.fullmatch(r"[0-9a-f]{64}", sha256):
        raise InputError(f'"{sha256}" is not a sha256. Give the 64 hexadecimal digits that `sha256sum` prints.')
    return sha256


def _resolve(address: str, base: Path, cache: Path, sha256: str | None, progress: Progress) -> SourceFile:
    """Return the one file or folder at a path or an http(s) URL, after checking its checksum if one is given."""
    if sha256 is not None:
        sha256 = _normalize_sha256(sha256)
    scheme = _SCHEME.match(address)
    if scheme is None:
        path = local.resolve(address, base, sha256)
    elif scheme[1].lower() in ("http", "https"):
        from goldline.sources.fetch.http import download

        path = download(address, cache, sha256, progress)
    else:
        raise InputError(f"{scheme[0]} addresses are not supported here. Give a path, or an https:// or s3:// address.")
    return SourceFile(path.name, path)


def _list_documents(root: SourceFile, files: dict[str, Path], options: ReadOptions) -> Listing | None:
    """List the documents among `files` as one `SourceFile`, or return None if the files should be read as tables."""
    from goldline.sources.readers.documents import contains_records

    names = select_documents(files, root.name)
    if all(contains_records(files[name], name) for name in names):
        return None
    reason = f"among documents, only {', '.join(DOCUMENT_SUFFIXES)} files are read"
    return _list_as_documents(root, files, names, options, reason)


def _list_pages(
    root: SourceFile, files: dict[str, Path], pages: list[str], cache: Path, options: ReadOptions
) -> Listing:
    """List the HTML files as one `SourceFile` of documents, followed by any tables and web archives beside them."""
    listing = _list_as_documents(root, files, pages, options, "not a web page")
    others = {name: files[name] for name in sorted(set(files) - set(pages))}
    if not any(map(is_table_name, others)):
        return listing
    tables = _list_data_files(root.name, others, cache, options)
    return Listing(listing.name, listing.files + tables.files, tables.skipped)


def _list_as_documents(
    root: SourceFile, files: dict[str, Path], names: list[str], options: ReadOptions, reason: str
) -> Listing:
    """List the named files as one `SourceFile`. `reason` says why the others are skipped."""
    skipped = [SkippedFile(_escape_name(name), files[name], reason) for name in sorted(set(files) - set(names))]
    documents = tuple(SourceFile(_escape_name(name), files[name], options=options) for name in names)
    name = _name_file_set(root.name)
    return Listing(name, [SourceFile(name, root.path, documents, options=options)], skipped)


def _name_file_set(address: str) -> str:
    """Return a name that is the same on every machine: the address's last folder, and any glob pattern after it."""
    parts = [part for part in Path(address).parts if part not in ("/", "..", "~")]
    literal_parts = list(takewhile(lambda part: "*" not in part and "?" not in part, parts))
    last_literal_index = max(len(literal_parts) - 1, 0)
    return _escape_name("/".join(parts[last_literal_index:])) or "documents"


def _list_data_files(source_name: str, files: dict[str, Path], cache: Path, options: ReadOptions) -> Listing:
    """List the data files among `files`. An archive among them is unpacked, and treated as a folder of that name."""
    unpacked_files = dict(files)
    for name in select_data_files(files).data:
        if archives.is_archive(files[name], name):
            folder = archives.unpack(unpacked_files.pop(name), name, cache)
            unpacked_files.update(local.walk(folder, f"{name}/"))
    data, skipped = select_data_files(unpacked_files)
    if not data:
        contents = f"It holds only {format_names(skipped)}" if skipped else "It is empty"
        raise InputError(
            f"{source_name}: there is no data file here. {contents}. Give the file's own path, or another folder."
        )
    data_files = [SourceFile(_escape_name(name), unpacked_files[name], options=options) for name in data]
    skipped_files = [
        SkippedFile(_escape_name(name), unpacked_files[name], "not named like a table") for name in skipped
    ]
    unrelated = list(_find_unrelated_workbooks(data_files))
    data_files = [file for file in data_files if all(file.name != workbook.name for workbook in unrelated)]
    return Listing(_name_file_set(source_name), data_files, skipped_files + unrelated)


def _find_unrelated_workbooks(files: Sequence[SourceFile]) -> Iterator[SkippedFile]:
    """Yield the workbooks that are beside other tables but don't have their columns, such as a codebook."""
    workbooks = [file for file in files if get_format_suffix(file.name) in WORKBOOK_SUFFIXES]
    if not workbooks or len(workbooks) == len(files):
        return
    tables = (file for file in files if get_format_suffix(file.name) not in WORKBOOK_SUFFIXES)
    table_columns = next(filter(None, map(_read_column_names, tables)), set[str]())
    for workbook in workbooks:
        columns = _read_column_names(workbook)
        if not columns:
            yield SkippedFile(workbook.name, workbook.path, "can't be read as one table")
        elif table_columns and not (columns & table_columns) - {"id"}:
            yield SkippedFile(workbook.name, workbook.path, "has other columns than the tables beside it")


def _read_column_names(file: SourceFile) -> set[str]:
    """Return the lower-case names of the columns at the start of a file, or none if it can't be read."""
    from goldline.sources.readers.records import read_records

    try:
        records = next(read_records(file.path, file.name, file.options, ignore_warning))
    except InputError:
        return set()
    return set(map(str.casefold, records.table.column_names))


def _escape_name(name: str) -> str:
    """Escape the bytes of a file name that aren't UTF-8, so that the name can be stored as text."""
    return name.encode(errors="backslashreplace").decode()
