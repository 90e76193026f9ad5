"""publish: the files, then the manifest, then the pointer. A version is whole or absent."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from goldline.kinds import marks
from goldline.kinds.protocol import Attached, Stored
from goldline.schemas.manifest import DROPPED, FATES, SPLITS, Manifest, SourceSummary, StoredFile
from goldline.schemas.tables import LEDGER, ROWS
from goldline.store.dataset import Dataset
from goldline.store.files import draft_of, sha256_of, sync, write_text
from goldline.store.tokens import id_type
from goldline.tasks import extras
from goldline.tasks.plan import Plan
from goldline.tasks.validate import Validated
from goldline.tasks.workspace import Shard
from goldline.tokenizing.encoder import Encoder
from goldline.tokenizing.vocabulary import Vocabulary

FILE_BYTES = 128 << 20
"""A file is closed once its rows take this much memory."""


@dataclass(frozen=True)
class Made:
    """What the stages have made."""

    sources: Sequence[Validated]
    shards: Sequence[Shard]
    findings: Stored
    attached: Attached
    vocabulary: Vocabulary


@dataclass
class _Files:
    folder: Path
    written: list[StoredFile] = field(default_factory=list)

    def add(self, role: str, label: str, suffix: str, write: Callable[[Path], object]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        draft = draft_of(self.folder / role)
        try:
            write(draft)
            sync(draft)
            digest = sha256_of(draft)
            name = "-".join([role, *([label] if label in FATES else []), digest[:16]]) + suffix
            self.adopt(role, label, Stored(draft.replace(self.folder / name), digest))
        finally:
            draft.unlink(missing_ok=True)

    def adopt(self, role: str, label: str, file: Stored) -> None:
        self.written.append(StoredFile(role, label, f"files/{file.path.name}", file.sha256, file.path.stat().st_size))

    def add_table(self, role: str, label: str, table: pa.Table) -> None:
        self.add(role, label, ".parquet", partial(pq.write_table, table.combine_chunks(), compression="zstd"))


@dataclass
class _Pile:
    """Gathers small tables into files of a good size. It writes at least one, so that the columns are known."""

    write: Callable[[pa.Table], None]
    waiting: list[pa.Table] = field(default_factory=list)
    wrote: bool = False

    def add(self, table: pa.Table) -> None:
        self.waiting.append(table)
        if sum(one.nbytes for one in self.waiting) >= FILE_BYTES:
            self.close()

    def close(self) -> None:
        if any(map(len, self.waiting)) or not self.wrote:
            self.write(pa.concat_tables(self.waiting))
        self.waiting, self.wrote = [], True


def publish(made: Made, plan: Plan) -> Dataset:
    files = _Files(plan.folder.files)
    tokenizer = Encoder(made.vocabulary, plan.context).summary()
    types = extras.unified(source.extras for source in made.sources)

    def write_rows(fate: str, table: pa.Table) -> None:
        files.add_table("rows", fate, table.drop_columns("input_ids"))
        ids = pc.list_flatten(table["input_ids"]).to_numpy().astype(id_type(tokenizer.vocab_size))
        files.add("tokens", fate, ".npy", partial(_save, ids))

    piles = {fate: _Pile(partial(write_rows, fate)) for fate in FATES}
    ledger = _Pile(partial(files.add_table, "ledger", "ledger"))
    fates, reasons, notes, tokens, accounted = (Counter[str]() for _ in range(5))
    for shard in made.shards:
        rows = shard.read()
        _check_positions(rows, shard, accounted[shard.source])
        accounted[shard.source] += len(rows)
        rows = marks.put(rows, fate=pc.if_else(marks.kept(rows), rows["split"], DROPPED))
        ledger.add(rows.select(LEDGER.names).cast(LEDGER))
        stored = _as_stored(rows, types, plan)
        for fate, pile in piles.items():
            mine = stored.filter(pc.equal(rows["fate"], fate))
            pile.add(mine)
            fates[fate] += len(mine)
            tokens[fate] += pc.sum(mine["token_count"]).as_py() or 0
        reasons.update(marks.tally(rows["reason"]))
        notes.update(marks.tally(pc.list_flatten(pc.split_pattern(rows["notes"].filter(marks.kept(rows)), " "))))
    read = Counter({source.input.name: source.records for source in made.sources})
    if accounted != read or fates.total() != read.total() or reasons.total() != fates[DROPPED]:
        raise RuntimeError(
            f"The ledger does not add up: read {dict(read)}, but wrote {dict(fates)}. Nothing was published."
        )
    for pile in (*piles.values(), ledger):
        pile.close()
    files.add_table("findings", "findings", pq.ParquetFile(made.findings.path).read())
    for name, text in sorted(made.vocabulary.files.items()):
        files.add("tokenizer", name, Path(name).suffix, partial(Path.write_bytes, data=text.encode()))
    for (role, label), file in sorted(made.attached.items()):
        files.adopt(role, label, file)
    sync(files.folder)

    manifest = Manifest(
        name=plan.recipe.name,
        kind=plan.recipe.kind,
        settings=plan.settings(),
        engines=plan.kind.engines() | {"pyarrow": pa.__version__},
        sources=[SourceSummary(one.input.name, one.records, one.input.pinned) for one in made.sources],
        rows={"read": read.total()} | {fate: fates[fate] for fate in FATES},
        reasons=dict(reasons),
        notes=dict(notes),
        tokens={split: tokens[split] for split in SPLITS},
        tokenizer=tokenizer,
        files=files.written,
    )
    write_text(plan.folder.manifest_path(manifest.version), manifest.to_json())
    write_text(plan.folder.pointer, json.dumps({"version": manifest.version}) + "\n")
    return Dataset(plan.folder.path, plan.folder.manifest(manifest.version))


def _check_positions(rows: pa.Table, shard: Shard, first: int) -> None:
    if not np.array_equal(rows["position"].to_numpy(), np.arange(first, first + shard.count)):
        raise RuntimeError(f"The records of {shard.label} are not all there. Nothing was published.")


def _as_stored(rows: pa.Table, types: extras.Types, plan: Plan) -> pa.Table:
    names = [*(one.name for one in plan.kind.fields), *plan.kind.derived]
    table = marks.put(rows.select(ROWS.names).cast(ROWS), **{name: rows[name] for name in names}, input_ids=rows["ids"])
    own = extras.beside([*table.column_names, "labels", "fate"], extras.typed(rows, types))
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | own)


def _save(ids: np.ndarray, path: Path) -> None:
    with path.open("wb") as file:
        np.save(file, ids, allow_pickle=False)
