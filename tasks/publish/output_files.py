"""Write the rows, tokens and ledger lines of a few shards in the dataset's stored format."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from goldline.arrays import contiguous, flatten_where
from goldline.engine import marks, user_columns
from goldline.engine.shards import Shard
from goldline.engine.work import Outputs, WorkUnit, read_summary, write_summary
from goldline.files import fsync, sha256_of
from goldline.loaders.tokens import token_dtype
from goldline.schemas.manifest import DROPPED, FATES
from goldline.schemas.tables import LEDGER, ROWS, TARGETS
from goldline.sources.chunks import boundaries
from goldline.tasks.plan import Plan
from goldline.tasks.publish.table_checks import check_table, check_token_file
from goldline.tasks.validate.invalid import details_with_file_lines

ROW_GROUP_BYTES = 4 << 20
_DICTIONARY_COLUMNS = ["source", "split", "fate", "stage", "reason"]


@dataclass(frozen=True)
class OutputFile:
    """One file that is ready to be published. `role` and `label` are as in the manifest."""

    role: str
    label: str
    name: str
    """Its name among the work unit's outputs."""
    sha256: str
    size: int


@dataclass(frozen=True)
class OutputSummary:
    """The files that one `WriteOutputFiles` unit wrote, and counts of what they hold."""

    files: list[OutputFile]
    row_counts: dict[str, dict[str, int]]
    token_counts: dict[str, dict[str, int]]
    """Both counts are by source, and then by fate: a split, or `dropped`."""
    reasons: dict[str, int]
    notes: dict[str, int]

    @classmethod
    def read(cls, outputs: Outputs) -> OutputSummary:
        stored = read_summary(outputs)
        return cls(**stored | {"files": [OutputFile(**file) for file in stored["files"]]})


@dataclass(frozen=True)
class WriteOutputFiles(WorkUnit):
    """Write a ledger file for some shards, and a rows file and a tokens file for each fate that they have."""

    shards: Sequence[Shard]
    column_types: user_columns.ColumnTypes
    vocab_size: int
    include_empty: bool
    """Whether to write files for a fate that has no rows. The first unit does, so that its columns are known."""
    plan: Plan
    name = "write"
    title = "publish"

    @property
    def label(self) -> str:
        first = self.shards[0].label
        return first if len(self.shards) == 1 else f"{first} and {len(self.shards) - 1} more"

    @property
    def work_share(self) -> float:
        return sum(shard.size for shard in self.shards) / boundaries.MAX_SHARD_BYTES

    def cache_key(self) -> object:
        shards = [(shard.digest, shard.segments[0].first_position, shard.line_offset) for shard in self.shards]
        return [shards, self.column_types, token_dtype(self.vocab_size).str, self.include_empty]

    def run(self, folder: Path) -> None:
        ledgers, rows_to_check = [], []
        tables, token_ids = defaultdict[str, list[pa.Table]](list), defaultdict[str, list[pa.Array]](list)
        sources = [segment.source for shard in self.shards for segment in shard.segments]
        row_counts = {source: dict.fromkeys(FATES, 0) for source in sources}
        token_counts = {source: dict.fromkeys(FATES, 0) for source in sources}
        reasons, notes = Counter[str](), Counter[str]()
        for shard in self.shards:
            rows = _read_final_rows(shard)
            ledgers.append(rows.select(LEDGER.names).cast(LEDGER))
            reasons.update(marks.count_values(rows["reason"]))
            kept_notes = rows["notes"].filter(marks.is_kept(rows))
            notes.update(marks.count_values(pc.list_flatten(pc.split_pattern(kept_notes, " "))))
            stored_rows, has_tokens = self._select_stored_columns(rows), rows["token_count"].to_numpy() > 0
            rows_to_check.append(self._select_checked_columns(stored_rows, rows))
            for fate in FATES:
                has_fate = pc.equal(rows["fate"], fate).to_numpy()
                tables[fate].append(stored_rows.filter(has_fate))
                token_ids[fate].append(flatten_where(contiguous(rows["ids"]), has_fate & has_tokens))

        ledger = pa.concat_tables(ledgers)
        check_table("ledger", ledger)
        check_table("rows", pa.concat_tables(rows_to_check))

        files = []
        for fate in FATES:
            table = pa.concat_tables(tables[fate])
            for source, row_count, token_count in _count_by_source(table):
                row_counts[source][fate], token_counts[source][fate] = row_count, token_count
            if len(table) or self.include_empty:
                rows_path, tokens_path = folder / f"rows-{fate}.parquet", folder / f"tokens-{fate}.npy"
                tokens = pa.chunked_array(token_ids[fate])
                check_token_file(table, tokens, token_dtype(self.vocab_size))
                write_parquet(table, rows_path)
                _write_tokens(tokens, self.vocab_size, tokens_path)
                files += [_finish_file("rows", fate, rows_path), _finish_file("tokens", fate, tokens_path)]
        write_parquet(ledger, folder / "ledger.parquet")
        files.append(_finish_file("ledger", "ledger", folder / "ledger.parquet"))
        write_summary(folder, asdict(OutputSummary(files, row_counts, token_counts, dict(reasons), dict(notes))))

    def _select_checked_columns(self, stored_rows: pa.Table, rows: pa.Table) -> pa.Table:
        """Return the columns that the schema of the rows needs. A user's own column called `verdict` is not one."""
        names = [*ROWS.names, "verdict"] if "verdict" in self.plan.kind.derived_columns else ROWS.names
        needs_targets = self.plan.kind.needs_targets(rows)
        return marks.with_columns(stored_rows.select(names), fate=rows["fate"], needs_targets=needs_targets)

    def _select_stored_columns(self, rows: pa.Table) -> pa.Table:
        """Return the columns that every dataset has, then the kind's, and then the user's own."""
        kind = self.plan.kind
        kind_columns = [*(field.name for field in kind.fields if field.stored), *kind.derived_columns]
        table = marks.with_columns(rows.select(ROWS.names).cast(ROWS), **{name: rows[name] for name in kind_columns})
        names = user_columns.choose_stored_names(self.column_types, kind_columns)
        others = {names[name]: column for name, column in user_columns.read_typed(rows, self.column_types).items()}
        return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | others)


def plan_output_files(
    shards: Sequence[Shard], column_types: user_columns.ColumnTypes, vocab_size: int, plan: Plan
) -> list[WriteOutputFiles]:
    """Return the units that write the dataset's files.

    Small shards share files. A large shard gets its own, so that a refresh can reuse them if it is unchanged.
    """
    min_bytes = boundaries.MAX_SHARD_BYTES // 4
    groups: list[list[Shard]] = []
    for shard in shards:
        if not groups or shard.size >= min_bytes or sum(member.size for member in groups[-1]) >= min_bytes:
            groups.append([])
        groups[-1].append(shard)
    return [WriteOutputFiles(group, column_types, vocab_size, number == 0, plan) for number, group in enumerate(groups)]


def write_parquet(table: pa.Table, path: Path) -> None:
    """Write a Parquet file whose bytes depend only on the table's values, and not on their layout in memory."""
    table = table.combine_chunks()
    text_columns = (column for column in table.columns if column.type == pa.string())
    text_bytes = sum(pc.sum(pc.binary_length(column)).as_py() or 0 for column in text_columns)
    pq.write_table(
        table,
        path,
        row_group_size=max(len(table) * ROW_GROUP_BYTES // max(text_bytes, ROW_GROUP_BYTES), 1),
        compression="zstd",
        use_dictionary=_DICTIONARY_COLUMNS,
        write_statistics=[*_DICTIONARY_COLUMNS, "position"],
    )


def _count_by_source(rows: pa.Table) -> Iterator[tuple[str, int, int]]:
    """Yield the name of each file, with the number of its rows and of their tokens."""
    aggregates = [("token_count", "count"), ("token_count", "sum")]
    for counts in rows.select(["source", "token_count"]).group_by("source").aggregate(aggregates).to_pylist():
        yield counts["source"], counts["token_count_count"], counts["token_count_sum"]


def _write_tokens(token_ids: pa.ChunkedArray, vocab_size: int, path: Path) -> None:
    array = token_ids.to_numpy().astype(token_dtype(vocab_size), copy=False)
    with path.open("wb") as file:  # `np.save` is not used, because its error for a full disk doesn't name the cause.
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
        file.write(array.data)


def _finish_file(role: str, label: str, path: Path) -> OutputFile:
    fsync(path)
    return OutputFile(role, label, path.name, sha256_of(path), path.stat().st_size)


def _read_final_rows(shard: Shard) -> pa.Table:
    """Read a shard, and add the columns that are stored but that no earlier stage needs."""
    rows = shard.read()
    # A held-out row that was dropped keeps its tokens, so that a model can be scored on the whole file.
    has_tokens = pc.or_kleene(marks.is_kept(rows), pc.not_equal(rows["split"], "train")).fill_null(False)
    short_hashes = [pc.utf8_slice_codeunits(rows[name], 0, 16) for name in ("content", "tiebreak")]
    return marks.with_columns(
        rows,
        position=shard.read(["position"])["position"],
        fate=pc.if_else(marks.is_kept(rows), rows["split"], DROPPED),
        detail=details_with_file_lines(shard, rows),
        token_count=pc.if_else(has_tokens, pc.list_value_length(rows["ids"]), 0),
        targets=pc.if_else(has_tokens, rows["targets"], pa.scalar([], TARGETS)),
        record_hash=pc.binary_join_element_wise(*short_hashes, ""),
    )
