"""Divide the reading of the sources into work units. A large file is cut into chunks, and small files are grouped."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import groupby
from pathlib import Path

from goldline.engine.executor import run_here
from goldline.engine.work import WorkUnit, read_summary, write_summary
from goldline.sources.chunks import boundaries
from goldline.sources.chunks.chunk import ChunkRange, WholeFile, find_chunk_ranges, split_into_chunks
from goldline.sources.readers.entries import EmptyFileError
from goldline.sources.readers.options import ReadOptions
from goldline.tasks.plan import Plan
from goldline.tasks.results import InputFile
from goldline.tasks.validate.chunks import FileChunk, ValidateChunks

MIN_FILES_TO_GROUP = 16
"""With fewer consecutive small files than this, each gets a shard. Every warning can then name its file."""
MAX_FILES_IN_GROUP = 512


@dataclass(frozen=True)
class FindChunkRanges(WorkUnit):
    """Scan a large file for the places where it can be divided."""

    content: WholeFile
    file_name: str
    options: ReadOptions
    name = "cut"

    @property
    def label(self) -> str:
        return self.file_name

    def cache_key(self) -> object:
        return [self.content.digest, self.file_name, asdict(self.options)]

    def run(self, folder: Path) -> None:
        try:
            ranges = find_chunk_ranges(self.content, self.file_name, self.options)
        except EmptyFileError:  # It is then read as one chunk, which reports this.
            ranges = []
        write_summary(folder, ranges)


def plan_validation(files: Sequence[InputFile], plan: Plan) -> list[ValidateChunks]:
    """Return the units that read the files. Their chunks are in the order of the files."""
    units: list[ValidateChunks] = []
    for (_, are_small), group in groupby(files, lambda file: (file.source_number, _is_small(file))):
        neighbours = list(group)
        if are_small and len(neighbours) >= MIN_FILES_TO_GROUP:
            units += [ValidateChunks(list(map(FileChunk, members)), plan) for members in _group_files(neighbours)]
        else:
            units += [ValidateChunks([chunk], plan) for file in neighbours for chunk in _cut_file(file, plan)]
    return units


def _is_small(file: InputFile) -> bool:
    return isinstance(file.content, WholeFile) and file.content.size <= boundaries.MAX_SHARD_BYTES // 32


def _group_files(files: Sequence[InputFile]) -> list[Sequence[InputFile]]:
    """Return groups of consecutive files.

    The files' names decide where a group ends, so adding, editing or removing a file leaves most groups as they were.
    """
    max_bytes = boundaries.MAX_SHARD_BYTES // 4
    sizes = [max(file.content.size, max_bytes // MAX_FILES_IN_GROUP) for file in files]
    names = [file.name for file in files]
    return [files[start:stop] for start, stop in boundaries.group_by_size(sizes, names, max_bytes)]


def _cut_file(file: InputFile, plan: Plan) -> list[FileChunk]:
    ranges = []
    is_large = file.content.size > boundaries.MAX_SHARD_BYTES // 4 and not file.max_records
    if isinstance(file.content, WholeFile) and is_large:
        with plan.locations.error_context("sources", file.source_number):
            outputs = run_here(FindChunkRanges(file.content, file.name, file.options), plan.cache)
        ranges = [ChunkRange(*stored) for stored in read_summary(outputs)]
    contents = split_into_chunks(file.content, ranges)
    return [FileChunk(replace(file, content=content), number, len(contents)) for number, content in enumerate(contents)]
