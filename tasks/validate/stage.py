"""The validate stage: read every record into a shard, mark the invalid ones, and give each row a unique id."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace

from goldline.engine import user_columns
from goldline.engine.shards import Segment, Shard, add_patches, numbered_file
from goldline.engine.shuffle import Shuffle
from goldline.engine.work import Outputs
from goldline.errors import InputError, suggest
from goldline.kinds.fields import check_columns, normalize_name
from goldline.sources.readers.entries import EmptyFileError
from goldline.tasks.context import BuildContext
from goldline.tasks.plan import Plan
from goldline.tasks.results import DownloadedSources, InputFile, ValidatedRows
from goldline.tasks.validate.chunks import ValidateChunks
from goldline.tasks.validate.file_warnings import SourceChunks, warn_about_source
from goldline.tasks.validate.ids import make_ids_unique
from goldline.tasks.validate.invalid import check_invalid_share
from goldline.tasks.validate.planning import plan_validation
from goldline.tasks.validate.summaries import ChunkSummary, ValidationSummary


def validate(sources: DownloadedSources, context: BuildContext) -> ValidatedRows:
    """Read the files in parallel, a chunk at a time. Stop the build if too many of a file's records are invalid."""
    plan, files = context.plan, sources.files
    units = plan_validation(files, plan)

    shards: list[Shard] = []
    record_counts, line_counts = Counter[str](), Counter[str]()
    summaries_by_file = defaultdict[str, list[ChunkSummary]](list)
    for unit, outputs in zip(units, context.executor.run(units), strict=True):
        summary = ValidationSummary.read(outputs)
        shards += _assemble_shards(unit, summary, outputs, record_counts, line_counts)
        for chunk, chunk_summary in zip(unit.chunks, summary.chunks, strict=True):
            summaries_by_file[chunk.file.name].append(chunk_summary)
            line_counts[chunk.file.name] += chunk_summary.line_count
            if chunk_summary.record_count:
                record_counts[chunk.file.name] += chunk_summary.record_count

    chunks_by_source = defaultdict[int, list[tuple[InputFile, ChunkSummary]]](list)
    column_types: list[user_columns.ColumnTypes] = []
    for file in files:
        summaries = summaries_by_file[file.name]
        chunks_by_source[file.source_number] += [(file, summary) for summary in summaries]
        if record_counts[file.name]:
            _check_columns_exist(file, summaries, plan)
            column_types += [summary.column_types for summary in summaries]

    for chunks in chunks_by_source.values():
        _check_source_has_records(chunks, plan)
        warn_about_source(chunks, plan.recipe, context.progress)
    rows = ValidatedRows(files, record_counts, user_columns.merge_types(column_types), shards)
    check_invalid_share(rows, plan)
    id_patches = make_ids_unique(Shuffle(shards, context.executor))
    return replace(rows, shards=add_patches(shards, id_patches))


def _check_source_has_records(chunks: SourceChunks, plan: Plan) -> None:
    """Fail if all of a source's files are empty."""
    if any(summary.record_count for _, summary in chunks):
        return
    file, summary = chunks[0]
    with plan.locations.error_context("sources", file.source_number):
        if summary.empty_file_error:
            raise EmptyFileError(summary.empty_file_error)
        raise EmptyFileError.for_file(file.name)


def _check_columns_exist(file: InputFile, summaries: Sequence[ChunkSummary], plan: Plan) -> None:
    """Fail if the file has no column for a required field, or lacks its source's `split_column`."""
    with plan.locations.error_context("sources", file.source_number):
        column_names = dict.fromkeys(name for summary in summaries for name in summary.column_names)
        check_columns(list(column_names), file.name, plan.kind.fields, file.columns)
        wanted = file.split_column.name if file.split_column else None
        if wanted and column_names and normalize_name(wanted) not in map(normalize_name, column_names):
            raise InputError(f'{file.name}: there is no column "{wanted}" to split by. {suggest(wanted, column_names)}')


def _assemble_shards(
    unit: ValidateChunks,
    summary: ValidationSummary,
    outputs: Outputs,
    earlier_records: Counter[str],
    earlier_lines: Counter[str],
) -> list[Shard]:
    """Return a unit's shards, given how many records and lines of each file the units before it have read."""
    unassigned = deque(
        Segment(chunk.file.name, earlier_records[chunk.file.name], chunk_summary.record_count)
        for chunk, chunk_summary in zip(unit.chunks, summary.chunks, strict=True)
        if chunk_summary.record_count
    )
    return [
        Shard(
            source_number=unit.source_number,
            segments=_take_segments(unassigned, written.row_count),
            row_count=written.row_count,
            size=written.size,
            work_share=written.work_share,
            line_offset=earlier_lines[unit.chunks[0].file.name],
            attachment_names=tuple(written.attachment_names),
            has_token_ids=written.has_token_ids,
            parts=(outputs[numbered_file(number)],),
        )
        for number, written in enumerate(summary.shards)
    ]


def _take_segments(segments: deque[Segment], row_count: int) -> tuple[Segment, ...]:
    """Remove the first `row_count` rows from the queue and return them, dividing a segment if that is necessary."""
    taken = []
    while row_count:
        source, start, count = segments.popleft()
        if count > row_count:
            segments.appendleft(Segment(source, start + row_count, count - row_count))
            count = row_count
        taken.append(Segment(source, start, count))
        row_count -= count
    return tuple(taken)
