"""Note the held-out rows whose answer differs from that of a train row in its literals at most.

Such a row is no leak, since a model must still read the values from the question. But it tests less than the others,
so `evaluate` also gives the score without these rows.
"""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from goldline.engine import marks
from goldline.engine.duckdb import temporary_database
from goldline.engine.executor import Executor
from goldline.engine.shards import Shard, add_patches
from goldline.engine.shuffle import Partition, Shuffle, ShuffleStep, concat_received, digest_table
from goldline.engine.work import CachedFile
from goldline.schemas.reasons import SAME_TEMPLATE
from goldline.tasks.dedup.keys import TRAIN_PROTECTION, read_match_columns

HELD_OUT_ROWS_WITH_A_TRAIN_TEMPLATE = """
    WITH train_templates AS (
        SELECT template_key, first(name ORDER BY content, tiebreak, name) AS example
        FROM rows WHERE protection = $train GROUP BY ALL
    )
    SELECT row_index, 'apart from literals, its gold is that of ' || example || ' in train.' AS note
    FROM rows JOIN train_templates USING (template_key) WHERE protection > $train
"""


def note_shared_templates(shards: Sequence[Shard], executor: Executor) -> list[Shard]:
    """Return the shards with the notes. Call it when no more rows will be dropped, so that only kept rows count."""
    shuffle = Shuffle(shards, executor)
    matches = shuffle.run(_MatchTemplates(), shuffle.run(_SendTemplates()))
    return add_patches(shards, shuffle.run(_WriteNotePatches(), matches))


class _SendTemplates(ShuffleStep):
    name = "template-keys"

    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        tables = []
        for rows in partition.read_in_batches(lambda shard: read_match_columns(shard, "template_key")):
            rows = rows.filter(pc.and_(marks.is_kept(rows), pc.is_valid(rows["template_key"])))
            hashes = digest_table(0, rows["template_key"], rows["row_index"])["hash"]
            tables.append(marks.with_columns(rows.drop_columns(["group", "version", "reason"]), hash=hashes))
        partition.send_by_hash(pa.concat_tables(tables), folder)


class _MatchTemplates(ShuffleStep):
    name = "template-matches"

    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        with temporary_database(folder) as database:
            database.insert("rows", concat_received(received))
            partition.send_back(database.query(HELD_OUT_ROWS_WITH_A_TRAIN_TEMPLATE, train=TRAIN_PROTECTION), folder)


class _WriteNotePatches(ShuffleStep):
    name = "patch-notes"

    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        matches = concat_received(received).sort_by("row_index")
        rows = partition.read_rows(matches["row_index"].to_numpy(), lambda shard: shard.read(marks.MARKS))
        partition.write_patches(marks.note(rows, "split", SAME_TEMPLATE, matches["note"]), folder)
