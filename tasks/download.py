"""The download stage: turn the recipe's sources into files on this machine, each with a hash of its content."""

from collections import Counter
from dataclasses import replace
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from goldline.engine.cache import LocalCache
from goldline.errors import InputError
from goldline.progress import Progress
from goldline.schemas.recipe import Source
from goldline.sources.chunks.chunk import Chunk, Document, DocumentBatch, WholeFile
from goldline.sources.fetch.locate import SourceFile, is_remote, locate, locate_source
from goldline.tasks.decontaminate import check_benchmark_paths
from goldline.tasks.plan import Plan
from goldline.tasks.results import DownloadedSources, InputFile


def download(plan: Plan, progress: Progress) -> DownloadedSources:
    """Find, fetch and unpack every source, and return its data files under names that are unique."""
    files = []
    source_numbers: dict[Path, int] = {}
    for number, source in enumerate(plan.recipe.sources):
        with plan.locations.error_context("sources", number):
            folder, cache_root = plan.locations.folder, plan.cache.root
            for located in locate_source(source, folder, cache_root, progress, plan.kind.reads_documents):
                for file in located.documents or [located]:
                    first_number = source_numbers.setdefault(file.path.resolve(), number)
                    if first_number != number:
                        where = plan.locations.line_of("sources", first_number)
                        name = source.name or file.name
                        raise InputError(f"{name} is also in the source at {where}. Name each file once.")
                name, content = source.name or located.name, _hash_content(located, plan.cache)
                files.append(InputFile(name, content, number, source.split, source.columns, located.revision))
    return DownloadedSources(_with_unique_names(files, plan))


def check_local_paths(plan: Plan) -> int:
    """Fail at once if a local file is missing, and return the size of the local sources. Nothing is downloaded."""
    total_size = 0
    for number, source in enumerate(plan.recipe.sources):
        if is_remote(source.path):
            continue
        with plan.locations.error_context("sources", number):
            located = locate(
                source.path, plan.locations.folder, plan.cache.root, reads_documents=plan.kind.reads_documents
            )
        paths = [file.path for entry in located for file in entry.documents or [entry]]
        total_size += sum(path.stat().st_size for path in paths if path.exists())
    plan.kind.check_paths(plan.cache.root)
    check_benchmark_paths(plan)
    return total_size


def _hash_content(located: SourceFile, cache: LocalCache) -> Chunk:
    if not located.documents:
        return WholeFile(located.path, cache.digest(located.path), located.path.stat().st_size)
    return DocumentBatch(
        [
            Document(file.name, file.path, cache.digest(file.path), file.path.stat().st_size)
            for file in located.documents
        ]
    )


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
