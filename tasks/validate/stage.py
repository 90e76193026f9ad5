"""The validate stage: read every record into a shard, mark the invalid ones, and give each row a unique id."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import islice

from goldline.engine import user_columns
from goldline.engine.shards import Shard, add_patches, numbered_file
from goldline.engine.shuffle import Shuffle
from goldline.engine.work import Outputs
from goldline.errors import InputError, suggest
from goldline.kinds.fields import check_columns, normalize_name
from goldline.sources.readers.entries import EmptyFileError
from goldline.tasks.context import BuildContext
from goldline.tasks.plan import Plan
from goldline.tasks.results import DownloadedSources, InputFile, ValidatedRows
from goldline.tasks.validate.chunks import ChunkSummary, plan_chunks
from goldline.tasks.validate.file_warnings import warn_about_source
from goldline.tasks.validate.ids import make_ids_unique
from goldline.tasks.validate.invalid import check_invalid_share


def validate(sources: DownloadedSources, context: BuildContext) -> ValidatedRows:
    """Read the files in parallel, a chunk at a time. Stop the build if too many of a file's records are invalid."""
    plan, files = context.plan, sources.files
    units_by_file = [plan_chunks(file, plan) for file in files]
    results = iter(context.executor.run([unit for units in units_by_file for unit in units]))

    shards: list[Shard] = []
    record_counts = Counter[str]()
    chunks_by_source = defaultdict[int, list[tuple[InputFile, ChunkSummary]]](list)
    column_types: list[user_columns.ColumnTypes] = []
    for file, units in zip(files, units_by_file, strict=True):
        outputs = list(islice(results, len(units)))
        summaries = [ChunkSummary.read(chunk_outputs) for chunk_outputs in outputs]
        chunks_by_source[file.source_number] += [(file, summary) for summary in summaries]
        if not any(summary.record_count for summary in summaries):
            continue
        _check_columns_exist(file, summaries, plan)
        shards += _assemble_shards(file, outputs, summaries)
        record_counts[file.name] = sum(summary.record_count for summary in summaries)
        column_types += [summary.column_types for summary in summaries]

    for chunks in chunks_by_source.values():
        _check_source_has_records(chunks, plan)
        warn_about_source(chunks, plan.recipe, context.progress)
    merged_types = user_columns.merge_types(column_types)
    check_invalid_share(ValidatedRows(files, record_counts, merged_types, shards), plan)
    id_patches = make_ids_unique(Shuffle(shards, context.executor))
    return ValidatedRows(files, record_counts, merged_types, add_patches(shards, id_patches))


def _check_source_has_records(chunks: Sequence[tuple[InputFile, ChunkSummary]], plan: Plan) -> None:
    """Fail if all of a source's files are empty."""
    if any(summary.record_count for _, summary in chunks):
        return
    file, summary = chunks[0]
    with plan.locations.error_context("sources", file.source_number):
        raise (
            EmptyFileError(summary.empty_file_error) if summary.empty_file_error else EmptyFileError.for_file(file.name)
        )


def _check_columns_exist(file: InputFile, summaries: Sequence[ChunkSummary], plan: Plan) -> None:
    """Fail if the file has no column for a required field, or lacks its source's `split_column`."""
    with plan.locations.error_context("sources", file.source_number):
        column_names = dict.fromkeys(name for summary in summaries for name in summary.column_names)
        check_columns(list(column_names), file.name, plan.kind.fields, file.columns)
        wanted = file.split_column.name if file.split_column else None
        if wanted and column_names and normalize_name(wanted) not in map(normalize_name, column_names):
            raise InputError(f'{file.name}: there is no column "{wanted}" to split by. {suggest(wanted, column_names)}')


def _assemble_shards(file: InputFile, outputs: Sequence[Outputs], summaries: Sequence[ChunkSummary]) -> list[Shard]:
    """Return a file's shards in order. Only now is it known at which record and line each one starts."""
    shards = []
    position = line_offset = 0
    for chunk_outputs, summary in zip(outputs, summaries, strict=True):
        for number, written in enumerate(summary.shards):
            shard = Shard(
                source=file.name,
                first_position=position,
                row_count=written.row_count,
                size=written.size,
                work_share=written.work_share,
                line_offset=line_offset,
                attachment_names=tuple(written.attachment_names),
                has_token_ids=written.has_token_ids,
                parts=(chunk_outputs[numbered_file(number)],),
            )
            shards.append(shard)
            position += written.row_count
        line_offset += summary.line_count
    return shards
